from .log import Log as Log
from .policy import Policy as Policy
from .reading import read as read
