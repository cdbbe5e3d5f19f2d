"""The built-in node types, which are imported on first use. They use the protocol that users have."""
