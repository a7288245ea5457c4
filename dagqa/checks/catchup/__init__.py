"""Will the schedule start the runs that the author means?"""
