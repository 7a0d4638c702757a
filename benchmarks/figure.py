"""Draw the README's figure: python benchmarks/figure.py"""

from pathlib import Path

from matplotlib.figure import Figure

import leanfit as lf

TARGET = Path(__file__).parent.parent / "docs" / "images" / "overview.png"


def main() -> None:
    hitters = lf.datasets.load("hitters")
    lasso = lf.lasso("Salary ~ .", hitters, cv=10)
    subsets = lf.best_subsets("Salary ~ .", hitters)

    figure = Figure((12, 7.4), layout="constrained")
    panels = [part.subplots() for part in figure.subfigures(2, 2, wspace=0.03, hspace=0.03).flat]
    lasso.plot("cv", ax=panels[0])
    lasso.plot("coef", chosen="1se", most=7, ax=panels[1])
    subsets.plot("terms", chosen="bic", sizes=(1, 12), ax=panels[2])
    subsets.select("bic").infer().plot(ax=panels[3])
    TARGET.parent.mkdir(exist_ok=True)
    figure.savefig(TARGET, dpi=110, metadata={"Software": None}, pil_kwargs={"optimize": True})


if __name__ == "__main__":
    main()
