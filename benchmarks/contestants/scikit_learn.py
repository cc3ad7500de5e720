import numpy as np
from sklearn.neural_network import MLPClassifier

from benchmarks.contestants import Problem


def _classifier(problem: Problem) -> MLPClassifier:
    case = problem.case
    settings = {"alpha": 0, "momentum": 0, "shuffle": False, "batch_size": case.batch}
    model = MLPClassifier(
        case.sizes[1:-1], solver=case.optimizer, learning_rate_init=case.rate, **settings
    )
    # Two classes would get one logistic output, so there is a third that is never chosen.
    extra = int(case.sizes[-1] == 2)
    model.partial_fit(problem.x[0], problem.y[0], classes=np.arange(case.sizes[-1] + extra))
    model.coefs_ = [weight.copy() for weight in problem.weights[::2]]
    model.intercepts_ = [bias[0].copy() for bias in problem.weights[1::2]]
    model.coefs_[-1] = np.pad(model.coefs_[-1], ((0, 0), (0, extra)))
    model.intercepts_[-1] = np.pad(model.intercepts_[-1], (0, extra), constant_values=-1e4)
    del model._optimizer
    return model


def partial_fit(problem: Problem):
    model, x = _classifier(problem), problem.x.reshape(-1, problem.x.shape[-1])
    return lambda: model.partial_fit(x, problem.y.reshape(-1)).loss_
