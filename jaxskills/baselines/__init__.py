"""The methods that FraCOs and Dec-Options are compared with, on the shared learners."""
