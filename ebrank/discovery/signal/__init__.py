"""Tests for any signal at all."""
