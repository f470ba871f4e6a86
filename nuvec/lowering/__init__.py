"""From primitives to plans, as far as all back ends go the same way."""
