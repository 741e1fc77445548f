"""Certificates: for each sample a radius within which its class stays, and what follows."""
