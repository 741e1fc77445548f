"""`flowdro privatize`: if perturbed data is released, what can an adversary still learn?"""
