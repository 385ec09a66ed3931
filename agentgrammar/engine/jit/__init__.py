"""From typed Python and from automata to machine code. Nothing else touches llvmlite."""
