"""The subcommands. Each module defines ``command``, and imports its work only when run."""
