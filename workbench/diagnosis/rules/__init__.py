"""The rules that a request, a response and a replayed history must keep."""
