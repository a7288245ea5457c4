"""The `variables` check: are Variables read at the right time, cheaply and safely?"""
