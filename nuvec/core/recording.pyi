class Recording:
    captures_tracer: bool
