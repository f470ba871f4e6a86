"""Expressions for every operation, by group. `cases.inputs` defines the arrays that they name."""

# ruff: noqa: E501
# fmt: off

import itertools

DTYPES = ["bool_", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64", "complex64"]
GROUPS = {}


def group(name, templates, typed=(), **choices):
    """Each template for each combination of the `choices` that it names; `typed` also per dtype."""
    found = GROUPS.setdefault(name, [])
    choices = {"F": [name], "T": [f"mx.{dtype}" for dtype in DTYPES], **choices}
    for template in [*lines(templates), *lines(typed)]:
        used = [key for key in choices if f"<{key}>" in template]
        for values in itertools.product(*(choices[key] for key in used)):
            text = template
            for key, value in zip(used, values, strict=True):
                text = text.replace(f"<{key}>", str(value))
            found.append(text)


def lines(text):
    return [case.strip() for line in (text or "").splitlines() for case in line.split(" ; ") if case.strip()]


for f in ["abs", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctanh", "bitwise_invert", "ceil", "conj", "cos", "cosh", "degrees", "erf", "erfinv", "exp", "expm1", "floor", "imag", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "log", "log10", "log1p", "log2", "logical_not", "nan_to_num", "negative", "positive", "radians", "real", "reciprocal", "round", "rsqrt", "sigmoid", "sign", "sin", "sinh", "sqrt", "square", "stop_gradient", "tan", "tanh", "trunc"]:
    group(f, "mx.<F>(x / 3) ; mx.<F>(odd) ; mx.<F>(empty) ; mx.<F>(s) ; mx.<F>(z / 3) ; mx.<F>(p.astype(<T>))")

for f in ["add", "arctan2", "bitwise_and", "bitwise_or", "bitwise_xor", "divide", "divmod", "equal", "floor_divide", "greater", "greater_equal", "isclose", "left_shift", "less", "less_equal", "logaddexp", "logical_and", "logical_or", "logical_xor", "maximum", "minimum", "multiply", "not_equal", "power", "remainder", "right_shift", "subtract"]:
    group(f, """mx.<F>(x, x[0]) ; mx.<F>(odd[:, None], odd) ; mx.<F>(empty, s) ; mx.<F>(n, 3) ; mx.<F>(2, n + 9) ; mx.<F>(x, v)
        mx.<F>(z, z[::-1]) ; mx.<F>(p.astype(<T>), p[::-1].astype(<T>)) ; mx.<F>(1.5, 2)""")

group("operators", """p.astype(<U>) <O> <V> ; 2 <O> p.astype(<U>)""", U=["mx.uint8", "mx.int32", "mx.bfloat16"], O=["+", "-", "*", "/", "//", "%", "**", "&", "|", "^", "<<", ">>", "<", "<=", "==", "!=", ">", ">="],
      V=["True", "2", "2.5", "np.float32(2)", "np.int64(2)", "np.float64(2.5)", "np.array([1, 2, 3], np.int16)", "np.array([1.0, 2.0, 3.0])"])
group("in place", "updated(p.astype(<U>), 'a <O>= <V>')", U=["mx.int32", "mx.float16"], O=["+", "-", "*", "/", "//", "%", "**", "&", "<<"], V=["2", "2.5", "p"])
group("conversions", """mx.astype(x, mx.int32) ; (x * 9).astype(mx.int8) ; z.astype(mx.float32) ; z.astype(mx.bool_) ; p.astype(<T>).tolist()[0] == 1
    int(s) ; float(s) ; bool(s) ; complex(s) ; bool(x) ; len(x) ; len(s) ; list(p) ; list(s) ; bytes(n.T).hex() ; f'{s:.2f}' ; x.nbytes ; x.mT ; v.mT
    x.view(mx.uint8) ; n.T.view(mx.int16) ; x.view(mx.uint64) ; p.view(mx.int64) ; s.view(mx.int16) ; empty.view(mx.int8) ; x == None ; x != 'a'
    mx.array([[1, 2], [3]]) ; mx.array([1, 2.5, True]) ; mx.array([p, p]) ; mx.array((1, 2), mx.float16) ; mx.array('a') ; mx.array([2**40, 1]) ; mx.array([[], []])
    mx.asarray([1, 2]) ; mx.asarray(x, mx.int8) ; mx.asarray(x, copy=False) ; mx.asarray([1], copy=False) ; mx.asarray(x, mx.int8, copy=False)
    mx.from_dlpack(np.arange(3.0)) ; mx.from_dlpack(np.arange(6).reshape(2, 3).T) ; mx.array(Wrapper(x)) ; x + Wrapper(x) ; mx.exp(Wrapper(s))
    pickle.loads(pickle.dumps(p.astype(<T>))) ; copy.deepcopy(x.T) ; copy.copy(s)""")
group("dtypes", """mx.finfo(<T>).bits ; mx.finfo(<T>).smallest_normal ; mx.iinfo(<T>).min ; [mx.can_cast(<T>, t) for t in dtypes] ; [str(mx.result_type(<T>, t)).split('.')[-1] for t in dtypes]
    [mx.isdtype(<T>, k) for k in ('bool', 'integral', 'numeric', 'real floating', ('complex floating', mx.int8))] ; mx.isdtype(mx.int8, 'whole') ; mx.result_type() ; mx.result_type(x, 1)
    [mx.issubdtype(<T>, k) for k in (mx.integer, mx.inexact, mx.number, mx.floating)] ; list(mx.__array_namespace_info__().dtypes(kind='integral').keys() & {'int8', 'bool'})""")
group("printing", "printed(<P>, <A>)", P=[-1, 0, 3], A=["x", "odd", "z", "n", "s", "a * 1e9", "mx.arange(343).reshape(7, 7, 7)", "x.astype(mx.bfloat16)", "n > 0"])

for f in ["sum", "prod", "max", "min", "mean", "var", "std", "all", "any", "logsumexp", "median", "minmax"]:
    group(f, """mx.<F>(a, <X>) ; mx.<F>(a, (0, 2), True) ; mx.<F>(odd) ; mx.<F>(odd[1:]) ; mx.<F>(empty, <E>) ; mx.<F>(s) ; mx.<F>(s, 0)
        mx.<F>(z) ; mx.<F>(p.astype(<T>))""", X=[None, 0, -1, (1, -1), [], 3, (0, 0)], E=[None, 0, 1])
group("var", "a.var(1, ddof=1) ; a.std(correction=1) ; a.var(0, ddof=2) ; mx.var(a, 0, ddof=3)")
group("count_nonzero", "mx.<F>(a, axis=<X>, keepdims=True) ; mx.<F>(odd) ; mx.<F>(empty) ; mx.<F>(z)", X=[None, -1, (0, 1), 4])
for f in ("argmax", "argmin"):
    group(f, "mx.<F>(a, <X>) ; a.<F>(keepdims=True) ; mx.<F>(odd[1:]) ; mx.<F>(empty, <E>) ; mx.<F>(s) ; mx.<F>(p.astype(<T>))", X=[None, 0, -1, 3], E=[None, 0, 1])
group("softmax", "mx.<F>(a, <X>) ; mx.<F>(odd) ; mx.<F>(odd[2:]) ; mx.<F>(empty, 0) ; mx.<F>(s) ; mx.<F>(p.astype(<T>), precise=True)", X=[None, 0, -1, (0, 2), 3])
for f in ["cumsum", "cumprod", "cummax", "cummin", "logcumsumexp"]:
    group(f, """mx.<F>(a, <X>) ; a.<F>(1, reverse=<B>, inclusive=<C>) ; mx.<F>(odd[::-1]) ; mx.<F>(empty, 1) ; mx.<F>(s) ; mx.<F>(z)
        mx.<F>(p.astype(<T>)) ; mx.<F>(p.astype(<T>), inclusive=False)""", X=[None, 0, -1, 3], B=[False, True], C=[False, True])
group("cumsum", "mx.cumsum(n, 1, dtype=mx.float16) ; mx.cumprod(x, dtype=mx.int32) ; mx.cumulative_sum(n, 0)")
group("diff", "mx.diff(a, <N>, <X>) ; mx.diff(s) ; mx.diff(empty, 1, 0) ; mx.diff(p.astype(<T>))", N=[0, 1, 2, 5, -1], X=[1, -1, 3])

for f in ("sort", "argsort"):
    group(f, "mx.<F>(a, <X>) ; mx.<F>(odd) ; mx.<F>(empty, 1) ; mx.<F>(s) ; mx.<F>(s, None) ; mx.<F>(z) ; mx.<F>(n.astype(<T>)) ; mx.<F>(mx.sin(mx.arange(3000.0) % 97))[::111]", X=[None, 0, -1, 3])
group("partition", """mx.partition(a, <K>)[..., <K>] ; mx.take_along_axis(a, mx.argpartition(a, <K>, 1), 1)[:, <K>] ; mx.argpartition(v, 2).dtype == mx.uint32
    mx.sort(mx.topk(a, <K>, <X>), <X>) ; mx.topk(v, 0) ; mx.topk(v, 6).sum() ; mx.partition(odd, 6)[6]""", K=[1, 2, -1, 4, -9], X=[None, 0, -1])
group("searchsorted", "mx.<F>(mx.sort(v), x, <S>) ; mx.<F>(mx.sort(odd), odd, <S>) ; mx.<F>(v[:0], v) ; mx.<F>(x, v) ; mx.<F>(p, x) ; mx.<F>(p.astype(<T>), p.astype(<T>))", S=["'left'", "'right'", "'up'"])
group("unique", "mx.unique(n, <N>, True, True, True) ; mx.unique(odd, 8, fill_value=7) ; mx.unique(empty, 0) ; mx.unique(empty, 2) ; mx.unique(empty, 2, return_counts=True, fill_value=1) ; mx.unique(s, 1, return_inverse=True) ; mx.unique(p.astype(<T>), 4)", N=[12, 3, 1, -1])

INDICES = """0 ; -1 ; 1, 2 ; 1, -1, 0 ; : ; ::-1 ; 1:, ::2 ; ..., 1 ; ..., ::-3 ; None ; 0, None, 1:3 ; 5:9 ; :, -9:2 ; :, 2:0:-1 ; ... ; () ; 0, 0, 0, 0 ; ..., ... ; 1.5
    i ; :, i ; ..., i ; i, i ; i, :, i ; :, i, i ; i[:, None], i ; i, 1 ; 0, :, i ; i, None, i ; None, i ; i, ..., 0 ; [1, 0] ; :, [[0], [2]] ; -i ; i.astype(mx.uint8) ; i.astype(mx.int64), ::-1
    i[:0] ; i[0] ; i[0], i ; i, i[:2] ; x ; np.int64(1) ; np.array([1, 0]) ; mx.array(1):, 0 ; [i[0], i[1]]"""
group("index", "a[<I>] ; s[None] ; s[0] ; s[...] ; empty[:, i] ; empty[i] ; n.astype(<T>)[i, i]", I=lines(INDICES))
group("assign", """updated(a, 'a[<I>] = 7') ; updated(a, 'a[<I>] = -a[<I>]') ; updated(a, 'a[<I>] += 1') ; updated(a, 'a[0] = x[0]') ; updated(a, 'a[0] = v') ; updated(a, 'a[0, 0] = x[None, :1]')
    updated(n, 'a[0] = 2.75') ; updated(s, 'a[...] = 2') ; updated(s, 'a[None] = 2') ; updated(a, 'a[0, 0] = [1, 2, 3, 4]') ; updated(n.astype(<T>), 'a[i[:2], 1:3] = True')
    updated(a, 'a[a > 0] = 9') ; updated(a, 'a[a > 0] = mx.arange(24)') ; updated(a, 'a[x[:2, :3] > 0] = x[0]') ; updated(a, 'a[x[:2, :3] > 0] = v[:, None]') ; updated(a, 'a[v > 0] = 1')
    updated(a, 'a[np.array([True, False])] = x') ; updated(a, 'a[[False, True]] = 3') ; updated(a, 'a[True] = 3') ; updated(a, 'a[a > 9] = v[:0]')""", I=lines(INDICES))
group("at", "a.at[<I>].add(0.5) ; a.at[i].<M>(x) ; a.at[:, i, i].<M>(p) ; a.at[1, ::2].<M>(4) ; n.astype(<T>).at[i].add(True) ; n.at[i].<M>(2) ; s.at[None].add(1)", I=lines(INDICES), M=["add", "subtract", "multiply", "divide", "maximum", "minimum"])
group("take", """mx.take(a, <I>, <X>) ; mx.take_along_axis(x, n % 3, <Y>) ; mx.take_along_axis(x, i, <Y>) ; mx.take_along_axis(x, i[:, None], 1) ; mx.put_along_axis(x, i[:, None], s, <Y>)
    mx.put_along_axis(x, i[:2], p[:2], None) ; mx.take(x, x)""", I=["i", 1, "i[None]", "i[:0]", "i[0]"], X=[None, 0, -1, 3], Y=[None, 0, -1, 2])
group("slice", """mx.slice(a, i[:2], (1, 2), (2, 2, 3)) ; mx.slice(a, i[:1], (-1,), (1, 3, 2)) ; mx.slice(a, i, (0,), (1, 1, 1)) ; mx.slice(a, i[:1], (0,), (1, 1)) ; mx.slice(a, x[0, :1], (0,), (1, 1, 1))
    mx.slice_update(a, x[None, :2, :2], i[:2], (1, 2)) ; mx.slice_update(a, x[:1], i[:1], (1,)) ; mx.slice_update(n, x[:1], i[:1], (0,)) ; mx.slice_update(x, a, i[:1], (0,))""")

group("shapes", """a.reshape(4, -1) ; a.reshape(5, -1) ; empty.reshape(3, -1) ; mx.reshape(s, (1, 1)) ; a.flatten(1) ; a.flatten(2, 1) ; mx.flatten(s) ; mx.unflatten(a, -1, (2, -1)) ; mx.unflatten(a, 0, (3,))
    a[:1].squeeze() ; a.squeeze(0) ; mx.expand_dims(x, (0, -1)) ; mx.expand_dims(x, 3) ; a.transpose(1, 0, 2) ; a.transpose(0, 0, 1) ; mx.permute_dims(a) ; a.moveaxis(0, -1) ; a.swapaxes(0, 3) ; mx.matrix_transpose(a)
    mx.broadcast_to(p, (2, 3)) ; mx.broadcast_to(p, (2,)) ; mx.broadcast_arrays(p, x[:, :1]) ; mx.broadcast_shapes((2, 1), (3,)) ; mx.broadcast_shapes((2,), (3,)) ; mx.contiguous(x.T)
    mx.concatenate([x, n], <X>) ; mx.concatenate([]) ; mx.concat([x, v]) ; mx.stack([x, n], <Y>) ; mx.stack([x, v]) ; mx.unstack(a, axis=<Y>) ; mx.unstack(s) ; mx.split(a, 2, <Y>) ; mx.split(v, [1, 4, 2, 9]) ; mx.split(v, [-2])
    mx.repeat(x, 2, <X>) ; mx.repeat(x, 0) ; mx.repeat(x, -1) ; mx.tile(p, (2, 2)) ; mx.tile(x, 2) ; mx.tile(s, (0, 2))
    mx.atleast_1d(s) ; mx.atleast_2d(s, p, a) ; mx.atleast_3d(s, p, x, a) ; mx.atleast_1d() ; mx.meshgrid(p, v) ; mx.meshgrid(p, x, v, sparse=True, indexing='ij') ; mx.meshgrid(p) ; mx.meshgrid(p, indexing='z')""", X=[None, 0, -1, 2], Y=[0, -1, 3])
group("flip", "mx.flip(a, <X>) ; mx.flip(s) ; mx.flip(empty)", X=[None, 1, (0, -1), 3, (0, 0)])
group("roll", "mx.roll(a, <N>, <X>) ; mx.roll(empty, 1, 0) ; mx.roll(s, 1)", N=[1, -7, (1, 2)], X=[None, -1, (0, 2), (1, 1), 3])
group("pad", "mx.pad(x, <W>, <M>) ; mx.pad(n, 1, constant_values=2.5) ; mx.pad(x, 1, constant_values=s) ; mx.pad(s, 1) ; mx.pad(empty, 1) ; mx.pad(x, 1, 'wrap') ; mx.pad(p.astype(<T>), 1)", W=[1, (2,), (0, 2), [(1, 0), (7, 9)], [(1, 2)], -1, [(1, 1)] * 3], M=["'constant'", "'edge'", "'reflect'", "'symmetric'"])
group("as_strided", "mx.as_strided(a, (3, 2), (4, 1), 2) ; mx.as_strided(x.T, (5, 3), (1, 2)) ; mx.as_strided(a) ; mx.as_strided(a, (2, 2)) ; mx.as_strided(v, (3,), (-2,), 5) ; mx.as_strided(v, (2, 2), (0, 1)) ; mx.as_strided(v, (2,), (1, 1))")
group("diagonal", "mx.diagonal(a, <K>, <X>) ; mx.trace(a, <K>, <X>) ; x.diag(<K>) ; mx.diag(p, <K>) ; mx.diag(a) ; mx.diagonal(p) ; mx.trace(empty) ; mx.trace(x, dtype=mx.int32) ; mx.trace(n.astype(<T>)) ; mx.tril(a, <K>) ; mx.triu(n, <K>) ; mx.tril(p)", K=[0, 1, -1, 5, -5], X=["0, 1", "-1, 1", "1, 1", "0, 3"])
group("creation", """mx.zeros((2, 0), <T>) ; mx.ones(2, <T>) ; mx.full((2, 3), p) ; mx.full(2, 1.5, mx.int8) ; mx.full((2,), p) ; mx.full_like(n, 2.5) ; mx.full_like(n, x[0], mx.float16) ; mx.zeros(-1) ; mx.ones_like(z) ; mx.empty_like(n).shape
    mx.arange(3, dtype=<T>) ; mx.arange(5, 0, -2) ; mx.arange(0.5, 2) ; mx.arange(2, 1) ; mx.arange(float('nan')) ; mx.arange(0, float('inf')) ; mx.linspace(0, 4, 3, dtype=<T>) ; mx.linspace(0, 1, 1) ; mx.linspace(0, 1, 0) ; mx.linspace(0, 1, -1) ; mx.linspace(0, 1, 4, False)
    mx.eye(2, 3, 1, <T>) ; mx.eye(0) ; mx.eye(-1) ; mx.identity(2) ; mx.tri(2, 3, -1) ; mx.<W>(<N>)""", W=["bartlett", "blackman", "hamming", "hanning"], N=[0, 1, 2, 7, -1])
group("select", """mx.where(n, x, 2) ; mx.where(x > 0, 1, 2.5) ; mx.where(True, n, x) ; mx.where(p, x, x) ; mx.clip(x, -1, 0.5) ; mx.clip(n, None, 0.5) ; mx.clip(odd, 0, None) ; mx.clip(x, None, None)
    mx.round(x * 3.33, 1) ; mx.round(n * 25, -1) ; mx.nan_to_num(odd, 1, 2, 3) ; mx.allclose(x, x + 1e-6) ; mx.allclose(odd, odd, equal_nan=True) ; mx.array_equal(n, n * 1.0) ; mx.array_equal(odd, odd, True) ; mx.array_equal(x, v)""")
group("fp8", "mx.to_fp8(mx.arange(-500, 500, 7.3)) ; mx.to_fp8(x / 100) ; mx.to_fp8(odd[1:]) ; mx.from_fp8(mx.arange(256).astype(mx.uint8), mx.float32) ; mx.to_fp8(p.astype(<T>)) ; mx.from_fp8(p.astype(mx.uint8), <T>) ; mx.from_fp8(p)")

group("matmul", """a @ x.T ; a[0] @ x[0] ; p @ a ; x[0] @ x[0] ; a[:, None] @ a.mT ; empty.T @ empty ; empty @ x ; s @ x ; x.astype(<T>) @ x.T.astype(<T>) ; n @ x.T ; z[:, None] @ z[None]
    mx.addmm(p, x, x.T, 2, 0.5) ; mx.addmm(v, x, x.T) ; mx.addmm(s, x[0], x[0]) ; mx.outer(x, p) ; mx.inner(a, x) ; mx.inner(s, x) ; mx.inner(x, p) ; mx.inner(n, n) ; mx.kron(x, p) ; mx.kron(p, a) ; mx.kron(s, s) ; mx.kron(empty, x)
    mx.tensordot(a, x) ; mx.tensordot(x, p, 0) ; mx.tensordot(a, x, [[-1, 1], [1, 0]]) ; mx.tensordot(a, x, 1) ; mx.tensordot(a, x, 3) ; mx.tensordot(a, x, [[0], [0], [0]]) ; mx.tensordot(a, x, -1)
    mx.vecdot(a, x) ; mx.vecdot(x, x, axis=0) ; mx.vecdot(z, z) ; mx.vecdot(x, p) ; mx.vecdot(n, n) ; mx.vecdot(s, s)""")
group("gather_mm", """mx.gather_mm(a, a.mT, <L>, <R>) ; mx.gather_mm(a[:, :1], a.mT, rhs_indices=i[:2], sorted_indices=True) ; mx.gather_mm(x, a, i, i) ; mx.gather_mm(a, a.mT, x[0]) ; mx.gather_mm(a.astype(<T>), a.mT.astype(<T>), i, i)
    mx.gather_mm(mx.tile(a, (4, 1)), a.mT, i, i[::-1])""", L=[None, "i", "i[:, None]"], R=[None, "i", "i[0]"])
group("segmented_mm", "mx.<F>(x, x.T, mx.array([[[0, 1], [1, 4]], [[2, 2], [0, 4]]], mx.uint32)) ; mx.<F>(x, x.T, mx.array([1, 3])) ; mx.<F>(a, x.T, i[:2]) ; mx.<F>(x, x.T, x[0, :2]) ; mx.<F>(n, n.T, i[:2])")
group("block_masked_mm", """mx.<F>(big, big.T, 32, <O>, <L>, <L>)[::9, ::9] ; mx.<F>(x, x.T, 16) ; mx.<F>(big, big.T, 32, x) ; mx.<F>(a, x.T, 64, p[:2, None, None] > 1)""", O=[None, "x[:2, :2] > 0", "x[:2, :2]"], L=[None, "x[1:, :2] > 0"])
group("hadamard_transform", "mx.<F>(mx.sin(mx.arange(<N>.0)).reshape(2, -1))[:, ::7] ; mx.<F>(x, 2) ; mx.<F>(x.astype(<T>)) ; mx.<F>(s) ; mx.<F>(empty[:, :2])", N=[2, 24, 40, 56, 96, 512, 3584, 12, 14])
group("einsum", """mx.einsum('ij,kj', x, x) ; mx.einsum('bij,kj->bki', a, x) ; mx.einsum('...j,...j->...', a, x) ; mx.einsum('bii', sq) ; mx.einsum('bii->ib', sq) ; mx.einsum('ij->', x) ; mx.einsum('ji', x) ; mx.einsum('i,j', p, v)
    mx.einsum('ij,kj,kl,bl->bi', x, x, x, a[:, 0]) ; mx.einsum('ij,ij->j', x, x[:1]) ; mx.einsum('ij,jk', x[:, :1], x) ; mx.einsum(',i', s, v) ; mx.einsum('i j , i -> j', x, p) ; mx.einsum('aA,a', x, p) ; mx.einsum('i...', a) ; mx.einsum('ij,ij->i', n, n)
    mx.einsum('ij,jk', empty.T, empty) ; mx.einsum('i,i', z, z) ; mx.einsum('iij,j', sq.T, p[:2]) ; mx.einsum('ij,jk', x, x) ; mx.einsum('i', x) ; mx.einsum('ij->ii', x) ; mx.einsum('ij->k', x) ; mx.einsum('ij,j', x) ; mx.einsum('i1', x) ; mx.einsum('ii', x)
    mx.einsum_path('ij,jk,kl->il', x, x.T, big[:3])[0]""")

group("conv1d", "mx.conv1d(a, a[:, :2], <S>, <P>, <D>) ; mx.conv1d(a, a[:, :, :2], groups=2) ; mx.conv1d(a, x.T[..., None], 1, 1, 1, 4) ; mx.conv1d(a, a, groups=3) ; mx.conv1d(x, x) ; mx.conv1d(a[:, :2], a) ; mx.conv1d(a[:0], a) ; mx.conv1d(a.astype(<T>), a.astype(<T>))", S=[1, 2], P=[0, 2, -1], D=[1, 2])
group("conv2d", "mx.conv2d(image, taps, <S>, <P>, <D>) ; mx.conv2d(image, taps[..., :2], 2, 1, groups=2) ; mx.conv2d(image, taps[..., :1], groups=4) ; mx.conv2d(image, taps[:, :1, :1]) ; mx.conv2d(image, taps[..., :3]) ; mx.conv2d(image, taps, (1, 1, 1))", S=[1, (2, 3)], P=[0, (1, 2)], D=[1, (2, 1)])
group("conv3d", "mx.conv3d(image[None], taps.reshape(2, 2, 2, 3, 4), <S>, <P>, <D>)", S=[1, (1, 2, 3)], P=[0, (1, 0, 1)], D=[1, (1, 2, 1)])
group("conv_transpose", """mx.conv_transpose1d(a, a, <S>, <P>, <D>, <O>) ; mx.conv_transpose1d(a, a[..., :2], 2, groups=2) ; mx.conv_transpose2d(image[:1, :3, :3], taps, (2, 1), (1, 0), (1, 2), (1, 0))
    mx.conv_transpose2d(image[:1, :2, :2], taps[..., :1], 2, groups=4) ; mx.conv_transpose3d(image[None, :, :2, :2], taps.reshape(2, 2, 2, 3, 4), 2, 1, output_padding=1)""", S=[1, 3], P=[0, 1, 3], D=[1, 2], O=[0, 1])
group("conv_general", "mx.conv_general(image[:1], taps[:2], <S>, <P>, 1, <I>, flip=<B>) ; mx.conv_general(a, a, [1, 1]) ; mx.conv_general(image, a)", S=[2, [1, 3]], P=[1, ([0, 2], [1, 0]), ([-1, 0], [0, -2])], I=[1, [2, 1]], B=[False, True])
group("convolve", "mx.convolve(v, <V>, <M>) ; mx.convolve(p, v, <M>) ; mx.convolve(x, v) ; mx.convolve(v, v[:0]) ; mx.convolve(p, p)", V=["x[0]", "x[:, 0]"], M=["'full'", "'same'", "'valid'", "'most'"])

for f in ["fft", "ifft", "rfft", "irfft"]:
    group(f, """mx.fft.<F>(a, <N>, <X>) ; mx.fft.<F>(z, norm=<M>) ; mx.fft.<F>(p.astype(<T>)) ; mx.fft.<F>(empty) ; mx.fft.<F>(empty, axis=0) ; mx.fft.<F>(s) ; mx.fft.<F>(z, 19)
        mx.fft.<F>2(a) ; mx.fft.<F>2(a, (2, 5), (2, 0), 'ortho') ; mx.fft.<F>2(v) ; mx.fft.<F>n(a) ; mx.fft.<F>n(a, (3, 3)) ; mx.fft.<F>n(a, axes=[1]) ; mx.fft.<F>n(a, axes=[]) ; mx.fft.<F>n(a, axes=[0, 0]) ; mx.fft.<F>n(a, (2,), [0, 1])""",
          N=[None, 1, 3, 6, 0], X=[-1, 1, 3], M=["'backward'", "'ortho'", "'forward'", "'none'"])
group("frequencies", "mx.fft.fftfreq(<N>, 0.5) ; mx.fft.rfftfreq(<N>) ; mx.fft.fftfreq(3, 0) ; mx.fft.fftshift(a, <X>) ; mx.fft.ifftshift(a, <X>) ; mx.fft.fftshift(s)", N=[0, 1, 4, 5], X=[None, 1, [0, -1], 3])
group("stft", """mx.fft.stft(big[:2], 8, <O>) ; mx.fft.istft(mx.fft.stft(big[0], 8), <I>) ; mx.fft.stft(big[0] * 1j, 8, 8) ; mx.fft.istft(mx.fft.stft(big[0], 7, 3, onesided=False), hop_length=3, onesided=False)
    mx.fft.stft(v, 8, center=False) ; mx.fft.stft(z, 2, 1, onesided=True) ; mx.fft.istft(z)""",
      O=["5", "7, 5", "6, window=mx.hanning(8)", "8, 6, v", "8, window=v", "9, center=False", "8, pad_mode='edge', norm='ortho'", "8, pad_mode='symmetric'", "0"],
      I=["8", "8, 3", "length=9", "length=70", "window=mx.hamming(8)", "8, 5, 6", "center=False, norm='forward'", "6", "8, 9"])

for f in ["inv", "tri_inv", "cholesky", "cholesky_inv", "det", "slogdet", "eigvalsh", "pinv", "lu", "lu_factor", "qr"]:
    group(f, "mx.linalg.<F>(<A>) ; mx.linalg.<F>(spd[0].astype(<T>)) ; mx.linalg.<F>(x) ; mx.linalg.<F>(x.T) ; mx.linalg.<F>(v) ; mx.linalg.<F>(sq[:0]) ; mx.linalg.<F>(sq[:, :0, :0])", A=["spd", "spd + mx.triu(sq, 1)"])
group("inv", "mx.linalg.inv(sq * 0) ; mx.linalg.det(sq * 0) ; mx.linalg.slogdet(sq * 0) ; mx.linalg.pinv(mx.ones((2, 3))) ; mx.linalg.<G>(spd + mx.tril(sq, -1), True) ; mx.linalg.eigvalsh(sq, <U>)", G=["tri_inv", "cholesky", "cholesky_inv"], U=["'U'", "'L'", "'X'"])
group("solve", "mx.linalg.<G>(spd, a) ; mx.linalg.<G>(spd[0], p) ; mx.linalg.<G>(x, x) ; mx.linalg.<G>(spd[0], v) ; mx.linalg.<G>(spd[0], s) ; mx.linalg.<G>(spd[0].astype(<T>), p.astype(<T>)) ; mx.linalg.solve_triangular(spd, a, upper=True)", G=["solve", "solve_triangular"])
group("eigh", "(lambda w, v: (w, abs(v)))(*mx.linalg.eigh(<A>)) ; mx.linalg.eigh(x) ; mx.linalg.eigh(n[:, :3]) ; mx.sort(abs(mx.linalg.eigvals(<A>))) ; (lambda w, v: v * w[..., None, :] - <A> @ v)(*mx.linalg.eig(<A>)) ; mx.linalg.eig(x)", A=["sq", "(sq + 1j * sq.mT * (1 - mx.eye(3)))"])
group("svd", "mx.linalg.svd(<A>, False) ; [abs(part) for part in mx.linalg.svd(<A>)] ; mx.linalg.svd(v) ; mx.linalg.svd(n)", A=["a", "a.mT", "x * (1 + 2j)", "empty"])
group("norm", "mx.linalg.norm(a, <O>, <X>) ; mx.linalg.norm(x, <O>, keepdims=True) ; mx.linalg.norm(p.astype(<T>)) ; mx.linalg.norm(z, 1) ; mx.linalg.norm(s) ; mx.linalg.norm(empty, axis=0) ; mx.matrix_norm(x)",
      O=[None, 0, 1, -1, 2, -2, 3, "mx.inf", "-mx.inf", "'fro'", "'nuc'", "'max'"], X=[None, 1, (2, 0), (0, 1, 2)])
group("cross", "mx.linalg.cross(x.T, p) ; mx.linalg.cross(x, x[::-1], 0) ; mx.linalg.cross(p[:2], p) ; mx.linalg.cross(p[:2], p[1:]) ; mx.linalg.cross(x, x) ; mx.linalg.cross(s, p) ; mx.linalg.cross(p, p, 1)")

group("quantize", """mx.quantize(w, <G>, <B>) ; mx.quantize(w[0].astype(<T>)) ; mx.quantize(w, mode=<M>) ; mx.quantize(mx.tile(x, 8) * 2, mode=<M>) ; mx.quantize(w * 0, mode=<M>) ; mx.quantize(w, mode='nvfp4', global_scale=s * 50)
    mx.quantize(w[0, 0]) ; mx.quantize(big) ; mx.quantize(w, 16) ; mx.quantize(w, bits=9) ; mx.quantize(w, mode='int4') ; mx.quantize(w, 64, mode='mxfp4') ; mx.quantize(w, global_scale=s)
    mx.dequantize(*mx.quantize(w, <G>, <B>), <G>, <B>)[..., ::13] ; mx.dequantize(*mx.quantize(w, mode=<M>), mode=<M>)[..., ::13] ; mx.dequantize(*mx.quantize(w), dtype=mx.float16)[..., ::13] ; mx.dequantize(*mx.quantize(w)[:2]) ; mx.dequantize(*mx.quantize(w), 32)
    mx.dequantize(*mx.quantize(w, mode='nvfp4'), mode='nvfp4', global_scale=s, dtype=mx.float32)[..., ::13]""", G=[32, 64, 128], B=[1, 2, 3, 4, 5, 6, 8], M=["'affine'", "'mxfp4'", "'mxfp8'", "'nvfp4'"])
group("quantized_matmul", """mx.<F>(w[1, 1] / 9, *mx.quantize(w[0] / 9, 32, <B>), True, 32, <B>) ; mx.<F>(w / 40, *mx.quantize(w / 9, mode=<M>), mode=<M>) ; mx.<F>(x.T, *mx.quantize(w[0] / 9, mode=<M>), transpose=False, mode=<M>)[:, ::13]
    mx.<F>(w[0].astype(mx.float16), *mx.quantize(w[1])).dtype == mx.float32 ; mx.<F>(x, *mx.quantize(w[0])) ; mx.<F>(w[0].astype(mx.int32), *mx.quantize(w[0], mode='mxfp4'), mode='mxfp4')
    mx.gather_qmm(w / 40, *mx.quantize(w / 9, mode=<M>), lhs_indices=<L>, rhs_indices=i[::-1], mode=<M>) ; mx.gather_qmm(x.T, *mx.quantize(w / 9), None, i, False)[..., ::13]
    mx.qqmm(w[1, 1:2], *mx.quantize(w[0] / 9, mode=<Q>), mode=<Q>) ; mx.qqmm(w[1, 1:2], *mx.quantize(w[0], mode='nvfp4')[:1])""", B=[1, 2, 3, 4, 5, 6, 8], M=["'affine'", "'mxfp4'", "'mxfp8'", "'nvfp4'"], Q=["'mxfp8'", "'nvfp4'"], L=["i", "i[:, None]"])
group("random", """mx.random.laplace((5,), <U>, 1, 2, key) ; mx.random.normal((3,), <U>, key=key) ; mx.random.uniform(0, p, (2, 3), <U>, key) ; mx.random.gumbel((3,), <U>, key) ; mx.random.truncated_normal(0, p, dtype=<U>, key=key)
    mx.random.randint(0, 100, (5,), <T>, key) ; mx.random.randint(3, 3, (2,), key=key) ; mx.random.bernoulli(x / 4 + 0.5, key=key) ; mx.random.bernoulli(n) ; mx.random.uniform(0, p, (2,)) ; mx.random.normal((0, 2), key=key) ; mx.random.split(key[:1])
    mx.random.permutation(9, key=key) ; mx.random.permutation(x, 1, key) ; mx.random.permutation(0) ; mx.random.permutation(x, 2) ; mx.random.normal((2,), mx.complex64, 1j, 2, key)
    mx.random.multivariate_normal(p * 1.0, spd, (2, 1), key=key) ; mx.random.multivariate_normal(p * 1.0, spd[0], key=key) ; mx.random.multivariate_normal(v, spd) ; mx.random.multivariate_normal(p, spd, dtype=mx.float16)
    mx.random.categorical(big[0], num_samples=50, key=key) ; mx.random.categorical(x, 2)""", U=["mx.float32", "mx.float16", "mx.bfloat16", "mx.int32"])
group("fast", """mx.fast.rms_norm(a, <W>, 1e-5) ; mx.fast.layer_norm(a, <W>, x[1], 1e-5) ; mx.fast.rms_norm(a.astype(mx.float16), x[0], 1e-5) ; mx.fast.rms_norm(n, None, 1e-5)
    mx.fast.rope(a, <D>, traditional=<B>, base=100.0, scale=0.5, offset=3) ; mx.fast.rope(a, 4, traditional=False, base=None, scale=1.0, offset=i[:2], freqs=x[0, 2:] + 3)
    mx.fast.scaled_dot_product_attention(image, image[:, :1], image[:, 1:2], scale=0.5, mask=<M>) ; mx.fast.scaled_dot_product_attention(image, image, image, scale=1.0, sinks=v[:5]) ; mx.fast.scaled_dot_product_attention(a, a, a, scale=1.0)
    mx.fast.cross_entropy(x, i) ; mx.fast.cross_entropy(x.astype(mx.float16), i).dtype == mx.float32 ; mx.fast.cross_entropy(x, i[:2]) ; mx.fast.cross_entropy(x, x[:, 0])
    mx.fast.gated_delta_update(image[:, :3, :1], image[:, 1:4, :1], image[:, :3, :2, :3], mx.sigmoid(a[..., :2]), mx.sigmoid(a[..., 2:]), <G>)""",
      W=[None, "x[0]", "p"], D=[2, 4, 3], B=[False, True], M=[None, "'causal'", "big[:6, :6]", "big[:6, :6] > -0.5", "'other'"], G=[None, "image[:, :2, :3]", "None, mx.array([[True, False, True], [False, True, True]])"])
