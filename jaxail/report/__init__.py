"""Tables and figures. They are made from plain data, and know nothing of learners."""
