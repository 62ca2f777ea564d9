"""The measured process. It obeys the parent, and needs only Python 3.9, numpy, psutil and the runtime under test."""
