"""Products of vectors and matrices."""

from nuvec.frontend.array import array
from nuvec.ops.common import Place, as_array, on
from nuvec.ops.polymorphic import polymorphic
from nuvec.ops.shape import broadcast_to, flatten


def matmul(a: array, b: array, /, *, stream: Place = None) -> array:
    """The matrix product over the last two axes; the others broadcast.

    Sums have at least 32 bits.
    """
    with on(stream):
        return as_array(a, "matmul") @ as_array(b, "matmul")


@polymorphic
def addmm(
    c: array, a: array, b: array, /, alpha: float = 1.0, beta: float = 1.0, *, stream: Place = None
) -> array:
    """alpha * (a @ b) + beta * c."""
    with on(stream):
        product, c = matmul(a, b), as_array(c, "addmm")
        if c.shape != product.shape[-1:]:
            c = broadcast_to(c, product.shape)
        return (product if alpha == 1 else alpha * product) + (c if beta == 1 else beta * c)


def outer(a: array, b: array, /, *, stream: Place = None) -> array:
    """The product of each element of `a` with each of `b`, both flattened."""
    with on(stream):
        return flatten(a)[:, None] * flatten(b)
