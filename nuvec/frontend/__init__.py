"""The array type and the calls that build nodes."""
