"""What an app is told to run: schedules, module jobs, time events and their handlers."""
