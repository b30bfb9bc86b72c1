from .countable import CountablePosterior as CountablePosterior
from .countable import CountablePrior as CountablePrior
from .counterexample import Counterexample as Counterexample
from .marginal import evidence as evidence
from .members import Discretized as Discretized
from .regression import GPRegression as GPRegression
from .summability import root_summability as root_summability
