"""Holds a source to the Metal Shading Language, by an allow-list over clang's syntax tree.

clang parses it as C++14 with real address spaces, against a `metal_stdlib` that declares only what
Metal has. Section numbers are those of Apple's specification.
"""

import re
import shutil

from tests.software import toolchain

CLANG = next(
    filter(None, map(shutil.which, ["clang", *(f"clang-{n}" for n in range(24, 16, -1))])), None
)
APPLE = toolchain.HERE / "apple"
COMMAND = [
    *(CLANG, "-std=c++14", "-nostdinc", "-I", APPLE, "-D__METAL_VERSION__=310"),
    *("-flax-vector-conversions=none", "-fno-color-diagnostics", "-Wno-everything"),
    *(f"-Werror={name}" for name in ("c++17-extensions", "c++20-extensions", "c99-designator")),
]

# Whatever is not here is rejected, such as a base class, a lambda, `new`, `throw` or `goto` (1.5).
KINDS = """
    TranslationUnitDecl NamespaceDecl UsingDirectiveDecl TypedefDecl TypeAliasDecl EnumDecl
    EnumConstantDecl StaticAssertDecl CXXRecordDecl FieldDecl IndirectFieldDecl VarDecl ParmVarDecl
    FunctionDecl CXXMethodDecl CXXConstructorDecl CXXDestructorDecl CXXCtorInitializer
    ClassTemplateDecl ClassTemplateSpecializationDecl FunctionTemplateDecl TemplateTypeParmDecl
    NonTypeTemplateParmDecl TemplateArgument AlignedAttr LoopHintAttr AlwaysInlineAttr
    CompoundStmt DeclStmt NullStmt IfStmt ForStmt WhileStmt DoStmt BreakStmt ContinueStmt ReturnStmt
    SwitchStmt CaseStmt DefaultStmt AttributedStmt
    IntegerLiteral FloatingLiteral CXXBoolLiteralExpr CXXNullPtrLiteralExpr ConstantExpr DeclRefExpr
    MemberExpr CXXThisExpr ParenExpr ParenListExpr InitListExpr ImplicitValueInitExpr
    UnaryOperator BinaryOperator CompoundAssignOperator ConditionalOperator ArraySubscriptExpr
    UnaryExprOrTypeTraitExpr ExtVectorElementExpr CallExpr CXXMemberCallExpr CXXOperatorCallExpr
    CXXDefaultArgExpr CXXConstructExpr CXXTemporaryObjectExpr CXXScalarValueInitExpr
    MaterializeTemporaryExpr ExprWithCleanups ImplicitCastExpr CStyleCastExpr CXXFunctionalCastExpr
    CXXStaticCastExpr CXXReinterpretCastExpr UnresolvedLookupExpr UnresolvedMemberExpr
    DependentScopeDeclRefExpr CXXDependentScopeMemberExpr CXXUnresolvedConstructExpr
    PackExpansionExpr SubstNonTypeTemplateParmExpr ClassTemplatePartialSpecializationDecl
"""
# Lines that only describe the node above them.
DETAILS = re.compile(
    r"\w+Type|DefinitionData|(Default|Copy|Move)(Constructor|Assignment)|Destructor|value|original|"
    r"inherited|Enum|Typedef|TypeAlias|CXXRecord|ClassTemplateSpecialization|Function|CXXMethod|"
    r"CXXConstructor|Namespace|Template\w+Parm|Field|array_filler|"
    r"NestedNameSpecifier|name|\w*Template|<<<NULL>>>"
)
# What Metal's headers declare in the global namespace.
RESERVED = re.compile(
    r"quad|complex|u?llong|simd|sampler|vertex|fragment|"
    r"(bool|u?char|u?short|u?int|u?long|half|b?float|double)(2|3|4|8|16)"
)
_ALLOWED = set(KINDS.split())
_NODE = re.compile(r"([ |`-]*)(<<<NULL>>>|\w+)(.*)")
_DECLARED = re.compile(r"(\w+) '([^']*)'|(?:struct|union|enum) (\w+)")
_BOUND = re.compile(r"\[[^]]*\]")
_SPACE = re.compile(r"address_space\(\d\)|\b(?:device|threadgroup|thread|noderef)\b")
_WRITES_TYPE = re.compile(r"(Var|Field|Typedef|TypeAlias|Function|Method)Decl$|^C.*CastExpr")
_SCOPES = (
    "TranslationUnitDecl",
    "NamespaceDecl",
    "CXXRecordDecl",
    "ClassTemplateSpecializationDecl",
)
_MARK = "has_threadgroup_constructor"


def _for_clang(source):
    """The source, line for line, with the four forms that only Metal's clang knows respelt."""

    def entry(kernel):
        # A kernel's threadgroup variable.
        return re.sub(
            r"\bthreadgroup ([\w:<>, ]+) (\w+)((?:\[[^;]+\])*);",
            r"typedef \1 in_threadgroup_\2\3; threadgroup \1* \2 = nullptr;",
            kernel[0],
        )

    text = re.sub(r"\bkernel void .*?\n}", entry, source, flags=re.DOTALL)
    text = re.sub(r"\w+\(\) threadgroup( = default;| {})", f"void {_MARK}();", text)
    text = re.sub(r"\)( const)? thread(?= [=:{])", r")\1", text)  # the space of `this`
    # A copy of a struct between spaces, which only the prelude's `read` and `write` make.
    return re.sub(
        r"{\s*(return \*p|\*p = value);\s*}", lambda m: ";" + "\n" * m[0].count("\n"), text
    )


def _syntax_tree(source):
    # What comes from a precompiled header stays out of the tree.
    library = toolchain.once(
        COMMAND,
        ".pch",
        lambda path: toolchain.call(
            *COMMAND, "-x", "c++-header", APPLE / "metal_stdlib", "-o", path
        ),
    )
    options = ["-include-pch", library, "-fsyntax-only", "-Xclang", "-ast-dump", "-x", "c++", "-"]
    return toolchain.call(*COMMAND, *options, text=_for_clang(source)).splitlines()


def _written_nodes(lines):
    """Each node's kind and text, and those of the nodes above it. Implicit ones are left out."""
    above, hidden = [], 1 << 30
    for line in lines:
        indent, kind, text = _NODE.match(line).groups()
        depth = len(indent) // 2
        if depth > hidden:
            continue
        hidden = depth if " implicit " in text and kind.endswith("Decl") else 1 << 30
        if depth < hidden:
            above[depth:] = [(kind, text)]
            yield kind, text, above


def _fault(kind, text, parent):
    if kind not in _ALLOWED and (kind, parent) != ("StringLiteral", "StaticAssertDecl"):
        return None if DETAILS.fullmatch(kind) else f"{kind} is not in the language"
    if re.search(r"'[^']*\b(double|long long)\b", text):
        return "there is no double and no long long (2.1)"
    if "AddressSpaceConversion" in text:
        return "a cast changes the address space (4)"
    if kind == "ImplicitCastExpr":
        narrows = re.search(r"__bf16' <(FloatingCast|IntegralToFloating)>$", text)
        return "a conversion to bfloat is implicit (2.24)" if narrows else None
    if kind == "DeclRefExpr":
        return "clang's built-in functions are not Metal's" if "'__builtin" in text else None
    if _WRITES_TYPE.search(kind) and (found := re.search(r"'([^']*)'", text)):
        written = (
            found[1].partition(" (")[0] if "Function" in kind or "Method" in kind else found[1]
        )
        if len(re.findall(r"\*|&+", _BOUND.sub("", written))) > len(_SPACE.findall(written)):
            return "a pointer or reference names no address space (4)"
    if kind.endswith("Decl") and (found := _DECLARED.search(text)):
        if RESERVED.fullmatch(found[1] or found[3]):
            return "the name belongs to Metal's library"
        flags = text.rpartition("'")[2].split()
        if "virtual" in flags or "tls" in flags or "tls_dynamic" in flags:
            return "there is no virtual function and no thread_local (1.5)"
        lasting = kind == "VarDecl" and ("static" in flags or parent in _SCOPES)
        if lasting and "address_space(2)" not in text:
            return "a program-scope or static variable is not constant (4.2)"
    return None


class _Constructors:
    """Finds threadgroup objects whose class, or a member's, has constructors but none for them.

    It goes by names, so it errs on the strict side.
    """

    def __init__(self):
        self.constructed, self.marked, self.parts = set(), set(), set()

    def note(self, kind, text, parent):
        found = _DECLARED.search(text)
        owner = parent[0] in _SCOPES[2:] and re.search(r"(?:struct|union|class) (\w+)", parent[1])
        if kind == "CXXConstructorDecl" and owner:
            self.constructed.add(owner[1])
        elif kind == "CXXMethodDecl" and _MARK in text:
            self.marked.add(owner[1])
        elif kind in ("FieldDecl", "TypedefDecl") and found and "*" not in found[2]:
            name = found[1] if kind == "TypedefDecl" else owner and owner[1]
            self.parts.add((name, text[found.end(1) :]))

    def faults(self):
        unfit = self.constructed - self.marked
        while more := {n for n, kind in self.parts if unfit & {*re.findall(r"\w+", kind)}} - unfit:
            unfit |= more
        return [name for name in unfit if name and name.startswith("in_threadgroup_")]


def _check(source):
    code = re.sub(r"//.*", "", source)
    if re.search(r"#include (?!<metal_stdlib>)", code):
        raise RuntimeError("error: there is no header but metal_stdlib")
    if "namespace nuvec" in code and "#pragma METAL fp contract(off)" not in code:
        raise RuntimeError("error: a multiply and an add would be contracted")
    constructors, seen = _Constructors(), set()
    for kind, text, above in _written_nodes(_syntax_tree(source)):
        parent = above[-2] if len(above) > 1 else ("", "")
        if kind.endswith("Decl"):
            constructors.note(kind, text, parent)
        # Instantiations repeat most nodes, but for their addresses.
        elif (key := (kind, text.partition("'")[2])) in seen:
            continue
        else:
            seen.add(key)
        if fault := _fault(kind, text, parent[0]):
            path = "\n".join(f"  {kind}{text[:160]}" for kind, text in above[2:])
            raise RuntimeError(f"error: {fault}, at\n{path}")
    if faults := constructors.faults():
        raise RuntimeError(f"error: no threadgroup constructor for {faults} (4.4)")


def check(source):
    """Raises, with the reason, for a source that Apple's compiler would reject."""
    toolchain.once(source, ".checked", lambda path: (_check(source), path.touch()))
