"""The front end: the Triton language, its type rules, and the translation of Python source to tile IR."""
