"""The public API. Each call is a flow, run by its blocking or its awaitable face."""
