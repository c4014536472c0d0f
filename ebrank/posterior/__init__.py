"""The units' posterior laws, and their ensemble."""
