"""Table sinks: rows are staged out of sight, and then committed exactly once, or aborted."""
