"""`flowdro attack`: how bad does the model get if the data moves by a W₂ distance?"""
