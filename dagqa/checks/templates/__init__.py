"""Does every template render to what was meant?"""
