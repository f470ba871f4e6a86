cdef list remembered(derive, dict steps, list arguments, list outputs, list cotangents)
