"""Path tracing: where does this line lead?"""
