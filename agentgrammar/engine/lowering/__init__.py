"""From grammar nodes to the fragments that the native parser runs, one at a time and on demand."""
