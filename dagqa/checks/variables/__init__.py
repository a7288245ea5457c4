"""Are Variables read at the right time, cheaply and safely?"""
