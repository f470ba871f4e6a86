"""Every kernel keeps to the Metal Shading Language, and the check rejects what Apple's would."""

import pytest

import nuvec as mx
from nuvec.backends.gpu.shader import by_family, read
from nuvec.backends.metal import source
from tests.backends.gpu import test_user_kernels as users
from tests.backends.gpu.generated import generated_shaders
from tests.helpers import sample
from tests.software.metal_language import check

# A message, the declarations before a kernel, and its statements.
REJECTED = [
    ("public is not", "struct A {}; struct B : A {};", ""),
    ("no virtual", "struct A { virtual int f() { return 1; } };", ""),
    ("LambdaExpr", "", "[&] { return 1; }();"),
    ("CXXNewExpr", "", "new int;"),
    ("CXXThrowExpr", "", "throw 1;"),
    ("GotoStmt", "", "goto end; end:;"),
    ("thread_local", "thread_local constant int x = 1;", ""),
    (r"C\+\+17", "", "if constexpr (true) {}"),
    ("no double", "", "out[0] = uint(0.5 * member);"),
    ("no long long", "", "out[0] = uint(1ll);"),
    ("names no address space", "", "uint local = 0; uint* p = &local;"),
    ("names no address space", "template <typename T> void f(T& x) {}", ""),
    ("names no address space", "", "uint local = 0; auto& r = local;"),
    ("names no address space", "", "uint local = 0; out[0] = *reinterpret_cast<int*>(&local);"),
    ("changes the address space", "", "threadgroup uint* p = (threadgroup uint*)out;"),
    ("address space|cannot initialize", "", "thread uint* lost = out;"),
    ("not constant", "const int x = 1;", ""),
    ("not constant", "", "static int x = 1;"),
    ("not constant", "threadgroup int x;", ""),
    ("qualified with an address space", "void f() { threadgroup int x; }", ""),
    ("threadgroup constructor", "struct A { A() = default; A(int) {} };", "threadgroup A a[2];"),
    (
        "threadgroup constructor",
        "struct A { A() {} }; template <typename T> struct B { T x[2]; }; typedef B<A> C;",
        "threadgroup C c;",
    ),
    ("object parameter", "struct A { int f() { return 1; } };", "((device A*)out)->f();"),
    ("as_type takes", "struct A { uint x; };", "as_type<uint>(A{});"),
    ("as_type takes", "", "as_type<ulong>(out);"),
    ("as_type takes", "", "as_type<ushort>(member);"),
    ("bfloat is implicit", "", "bfloat x = 1.0f;"),
    ("cannot initialize", "void f(uint2 a) { float2 b = a; }", ""),
    ("deleted", "", "metal::simd_shuffle(true, ushort(0));"),
    ("deleted", "", "metal::simd_shuffle(bfloat(1.0f), ushort(0));"),
    ("deleted", "", "metal::simd_shuffle(1ul, ushort(0));"),
    ("atomics have 32 bits", "", "metal::atomic<long> a;"),
    (
        "no matching function",
        "void f(threadgroup metal::atomic_float* a) {"
        " metal::atomic_fetch_add_explicit(a, 1.0f, metal::memory_order_relaxed); }",
        "",
    ),
    ("memory_order_acquire", "", "metal::memory_order_acquire;"),
    ("belongs to Metal", "", "int quad = 1;"),
    ("belongs to Metal", "struct complex {};", ""),
    ("belongs to Metal", "typedef half float16;", ""),
    ("erf", "", "metal::precise::erf(1.0f);"),
    ("built-in", "", "__builtin_clz(member);"),
    ("no header", "#include <cmath>\n", ""),
]


def kernel(before, statements):
    arguments = "device uint* out [[buffer(0)]], uint member [[thread_index_in_threadgroup]]"
    return (
        f"#include <metal_stdlib>\n{before}\nkernel void test({arguments}) {{\n{statements}\n}}\n"
    )


@pytest.mark.parametrize("message, before, statements", REJECTED)
def test_what_apples_compiler_rejects_is_rejected(message, before, statements):
    with pytest.raises(RuntimeError) as raised:
        check(kernel(before, statements))
    assert raised.match(f"error: .*({message})")


def test_their_lawful_neighbours_pass():
    before = """constant int x = 1;
        struct A { A() = default; A() threadgroup = default; A(int) {} };
        template <typename T> void f(thread T& x) {}"""
    statements = """threadgroup A a[2];
        uint local = uint(0.5f * member); thread uint* p = &local; f(local);
        bfloat b = bfloat(1.0f); out[0] = as_type<ushort>(b);"""
    check(kernel(before, statements))


def test_our_kernels_must_turn_contraction_off():
    with pytest.raises(RuntimeError, match="contracted"):
        check(read("prelude_metal.h").replace("#pragma METAL", "//"))


@pytest.mark.parametrize("family", by_family(source.precompiled()))
def test_the_precompiled_kernels_pass(family):
    check(source.family_source(family))


def test_the_generated_kernels_pass():
    shaders = generated_shaders(False, source.precompiled())
    assert len(shaders) > 15
    for shader in shaders:
        check(source.source(shader))


def test_the_wrapping_of_users_kernels_passes():
    x = sample((2, 2), mx.bfloat16)
    for a in (users.scaled_exp(x), users.row_sums(sample((2, 2)))[0], users.with_library(x)[0]):
        check(users.source_of(a).for_metal())
