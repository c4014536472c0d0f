"""Units measured in several conditions, such as tissues, traits or years."""
