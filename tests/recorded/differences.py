"""The cases in which nuvec differs from MLX on purpose. `docs/differences.md` tells users.

Each has the outcome that takes the place of MLX's: an exception, or a dtype with an expression in
NumPy, whose floats have 64 bits.
"""

# ruff: noqa: E501
# fmt: off

import numpy as np
import scipy.linalg
import scipy.special

from tests.recorded import cases

OUTCOMES = {}


def gives(dtype, case, expression=None):
    """Without an expression, NumPy spells the case as MLX does."""
    OUTCOMES[case] = dtype, expression or case


def raises(kind, *listed):
    OUTCOMES.update(dict.fromkeys(listed, kind))


# More dtypes.
for x in ("z / 3", "p.astype(mx.complex64)"):
    gives("complex64", f"mx.expm1({x})")
    gives("complex64", f"mx.nan_to_num({x})")
    gives("complex64", f"mx.sigmoid({x})", f"1 / (1 + np.exp(-({x})))")
gives("float64", "mx.nan_to_num(p.astype(mx.float64))")
for t in ("float16", "bfloat16", "float64", "complex64"):
    gives(t, f"mx.gather_mm(a.astype(mx.{t}), a.mT.astype(mx.{t}), i, i)", "a[i] @ a[i].swapaxes(1, 2)")
gives("complex64", "mx.conv1d(a.astype(mx.complex64), a.astype(mx.complex64))", "np.einsum('nlc,olc->no', a, a)[:, None]")
for name, expression in {
    "inv": "np.linalg.inv(m)", "tri_inv": "np.linalg.inv(np.tril(m))", "cholesky": "np.linalg.cholesky(m)", "det": "np.linalg.det(m)",
    "cholesky_inv": "np.linalg.inv(np.tril(m) @ np.tril(m).T)", "pinv": "np.linalg.pinv(m)", "qr": "list(np.linalg.qr(m))",
}.items():
    gives("complex64", f"mx.linalg.{name}(spd[0].astype(mx.complex64))", f"(lambda m: {expression})(spd[0])")
gives(["complex64", "float32"], "mx.linalg.slogdet(spd[0].astype(mx.complex64))", "list(np.linalg.slogdet(spd[0]))")
gives(["uint32", "complex64", "complex64"], "mx.linalg.lu(spd[0].astype(mx.complex64))", "list(scipy.linalg.lu(spd[0], p_indices=True))")
gives(["complex64", "uint32"], "mx.linalg.lu_factor(spd[0].astype(mx.complex64))", "list(scipy.linalg.lu_factor(spd[0]))")
gives("complex64", "mx.linalg.solve(spd[0].astype(mx.complex64), p.astype(mx.complex64))")
gives("complex64", "mx.linalg.solve_triangular(spd[0].astype(mx.complex64), p.astype(mx.complex64))", "np.linalg.solve(np.tril(spd[0]), p)")
gives("int32", "mx.inner(n, n)")
gives("int32", "mx.einsum('ij,ij->i', n, n)")
gives(["uint32", "float64", "float64"], "mx.quantize(w[0].astype(mx.float64))", "recorded('mx.quantize(w[0].astype(mx.float32))')")

# The quotient goes with the remainder.
QUOTIENT = "np.where(np.isinf(odd[:, None] / odd), odd[:, None] / odd, odd[:, None] // odd)"
gives("float32", "mx.floor_divide(odd[:, None], odd)", QUOTIENT)
gives(["float32"] * 2, "mx.divmod(odd[:, None], odd)", f"[{QUOTIENT}, odd[:, None] % odd]")

# More operands, indices and arguments.
for case in ("mx.isclose(n, 3)", "mx.isclose(2, n + 9)", "mx.isclose(1.5, 2)", "mx.array_equal(odd, odd, True)"):
    gives("bool", case)
gives(None, "x == None", "False")
gives("float32", "mx.asarray(x, copy=False)", "x")
for op in ("&", "|", "^", "<<", ">>"):
    for t in ("uint8", "int32"):
        gives(t, f"2 {op} p.astype(mx.{t})")
    raises(ValueError, f"2 {op} p.astype(mx.bfloat16)")
for index in ("np.array([1, 0])", "mx.array(1):, 0"):
    gives("float32", f"a[{index}]")
    gives("float32", f"a.at[{index}].add(0.5)", f"updated(a, 'a[{index}] += 0.5')")
    gives("float32", f"updated(a, 'a[{index}] = 7')")
for index in ("np.array([1, 0])", "mx.array(1):, 0", "None", "0, :, i"):
    gives("float32", f"updated(a, 'a[{index}] = -a[{index}]')")
    gives("float32", f"updated(a, 'a[{index}] += 1')")
for statement in ("a[0, 0] = x[None, :1]", "a[0, 0] = [1, 2, 3, 4]", "a[a > 9] = v[:0]"):
    gives("float32", f"updated(a, '{statement}')")
for divisor in ("2", "2.5", "p"):
    gives("float32", f"updated(p.astype(mx.int32), 'a /= {divisor}')", f"p / {divisor}")
gives("float32", "mx.vecdot(a, x)", "(a * x).sum(-1)")
for name, t in {"fftn": "complex64", "ifftn": "complex64", "rfftn": "complex64", "irfftn": "float32"}.items():
    gives(t, f"mx.fft.{name}(a, (3, 3))", f"np.fft.{name}(a, (3, 3), (1, 2))")

# A NumPy operand is not narrowed to an integer dtype.
for op in ("+", "-", "*", "//", "%", "**", "&", "|", "^", "<<", ">>"):
    gives("int16", f"p.astype(mx.uint8) {op} np.array([1, 2, 3], np.int16)")
    for case in (f"p.astype(mx.{t}) {op} {b}" for t in ("uint8", "int32") for b in ("np.float32(2)", "np.array([1.0, 2.0, 3.0])")):
        raises(ValueError, case) if op[0] in "&|^<>" else gives("float32", case)

# Empty arrays.
gives("float32", "mx.logsumexp(empty, 1)", "np.zeros(0)")
gives("float32", "mx.median(a, [])", "a")
gives("uint32", "mx.argmax(empty, 1)")
gives("uint32", "mx.argmin(empty, 1)")
gives("float32", "mx.kron(empty, x)")
gives("float32", "mx.hadamard_transform(empty[:, :2])", "empty[:, :2]")
for name in ("inv", "tri_inv", "cholesky_inv"):
    gives("float32", f"mx.linalg.{name}(sq[:, :0, :0])", "sq[:, :0, :0]")
gives(["uint32", "float32", "float32"], "mx.linalg.lu(sq[:, :0, :0])", "[sq[:, 0, :0], sq[:, :0, :0], sq[:, :0, :0]]")
gives(["float32", "uint32"], "mx.linalg.lu_factor(sq[:, :0, :0])", "[sq[:, :0, :0], sq[:, 0, :0]]")

# MLX's value or dtype is wrong.
gives("float64", "pickle.loads(pickle.dumps(p.astype(mx.float64)))", "p")
gives("int8", "mx.full(2, 1.5, mx.int8)")
gives("float32", "mx.linalg.norm(z, 1)")
gives("uint8", "mx.to_fp8(p.astype(mx.float64))", "recorded('mx.to_fp8(p.astype(mx.float32))')")
gives("float64", "mx.from_fp8(p.astype(mx.uint8), mx.float64)", "p / 512")
for t, result in {"float64": "float64", "complex64": "complex64", "uint32": "float32", "uint64": "float32"}.items():
    gives(result, f"mx.hadamard_transform(x.astype(mx.{t}))", f"{'np.maximum(x, 0) // 1' if 'int' in t else 'x'} @ scipy.linalg.hadamard(4) / 2")
for extra in (0, 1):
    gives("float32", f"mx.conv_transpose1d(a, a, 3, 3, 1, {extra})", f"np.einsum('nlc,okc->nlko', a, a).reshape(2, 9, 2)[:, 3:{6 + extra}]")
square = "(sq + 1j * sq.mT * (1 - mx.eye(3)))"
gives("complex64", f"(lambda w, v: v * w[..., None, :] - {square} @ v)(*mx.linalg.eig({square}))", "0 * sq")

# Input without a meaning.
raises(
    ValueError, "mx.floor_divide(z, z[::-1])", "mx.floor_divide(p.astype(mx.complex64), p[::-1].astype(mx.complex64))", "n.at[i].divide(2)",
    "mx.flip(a, (0, 0))", "mx.as_strided(v, (2,), (1, 1))", "mx.conv1d(a, a[:, :2], 2, -1, 1)", "mx.fft.istft(mx.fft.stft(big[0], 8), 6)",
    "mx.fft.stft(z, 2, 1, onesided=True)", "mx.linalg.eigvalsh(sq, 'X')", "mx.slice_update(x, a, i[:1], (0,))", "mx.conv2d(image, taps, (1, 1, 1))",
)
raises(IndexError, "mx.logsumexp(s, 0)", "mx.vecdot(s, s)")
# fmt: on


def _as_recorded(value, dtype):
    if isinstance(value, list):
        dtypes = dtype if isinstance(dtype, list) else [dtype] * len(value)
        return [_as_recorded(*pair) for pair in zip(value, dtypes, strict=True)]
    if isinstance(value, dict) or dtype is None:
        return value | {"dtype": dtype} if dtype else value
    numbers = np.ravel(value).astype(complex).view(float) if "complex" in dtype else np.ravel(value)
    return {"dtype": dtype, "shape": list(np.shape(value)), "values": numbers.tolist()}


def expected(case, recorded):
    """What nuvec must give, in the form of MLX's `recorded` results."""
    if case not in OUTCOMES:
        return recorded[case]
    if isinstance(OUTCOMES[case], type):
        return f"raises {OUTCOMES[case].__name__}"
    dtype, expression = OUTCOMES[case]
    names = {**cases.data(), "empty": np.zeros((0, 3)), "mx": np, "np": np, "scipy": scipy}

    def updated(a, statement):
        exec(statement, names | {"a": (a := a.copy())})
        return a

    names |= {"updated": updated, "recorded": recorded.__getitem__}
    with np.errstate(all="ignore"):
        return _as_recorded(eval(expression, names), dtype)
