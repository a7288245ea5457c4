"""The `templates` check: does every template render to what was meant?"""
