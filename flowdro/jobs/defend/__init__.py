"""`flowdro defend`: can a model be trained to hold up when the data moves by a W₂ distance?"""
