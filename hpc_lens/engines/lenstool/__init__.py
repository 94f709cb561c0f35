"""The engine that calls LENSTOOL."""
