"""Compiled integrals of a likelihood against one normal component of a prior."""
