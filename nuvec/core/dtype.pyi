from typing import final

@final
class Dtype:
    @property
    def size(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> str: ...

bool_: Dtype
uint8: Dtype
uint16: Dtype
uint32: Dtype
uint64: Dtype
int8: Dtype
int16: Dtype
int32: Dtype
int64: Dtype
float16: Dtype
bfloat16: Dtype
float32: Dtype
float64: Dtype
complex64: Dtype
complex128: Dtype
BY_NAME: dict[str, Dtype]

def promote(a: Dtype, b: Dtype) -> Dtype: ...
def real_dtype(dtype: Dtype) -> Dtype: ...
def at_least_float(dtype: Dtype) -> Dtype: ...
