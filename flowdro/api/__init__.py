"""The library calls. Import them from `flowdro` itself."""
