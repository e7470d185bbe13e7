"""Tokenisation and sentiment lexicons."""
