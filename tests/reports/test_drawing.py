import re
from html.parser import HTMLParser

import geoopt
import matplotlib
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from novadist.model.options import ModelOptions
from novadist.reports import plots
from novadist.reports.disk import Cloud, project
from novadist.reports.pages import render
from novadist.reports.results import Table
from novadist.reports.scores import Point
from novadist.text import latex_text, markdown_table, printable, table

numbers = st.lists(st.floats(-1e30, 1e30).filter(lambda v: v == 0 or abs(v) > 1e-30), min_size=1, max_size=12)


class Parsed(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(str(markup))
        self.close()

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def study_page(text, points=None):
    values = {"runs": 1, "row_classes": [], "failures": [], "points": points, "recipe": {text: text}}
    return render("study.html", name=text, reference=text, results=Table([text], [[text]], 1, text, []), **values)


@settings(max_examples=15)
@given(st.lists(st.sampled_from([*"<>&\"'/ =\n$", "<script>", "</p>", "&amp;", "ü"]), min_size=1).map("".join))
def test_text_stays_text_in_elements_and_attributes(text):
    def parsed(text):
        return Parsed(study_page(text, {text: [Point(text, {text: 1.0}, name, True, text) for name in (text, "b")]}))

    page, plain, shown = parsed(text), parsed("a"), printable(text)
    assert [name for name, _ in page.tags] == [name for name, _ in plain.tags]
    assert [found["aria-label"] for name, found in page.tags if name == "svg"] == [f"{shown} by {shown}"]
    assert f"Study: {shown}" in page.text and f"The recipe of {shown}" in page.text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [r"$\frac{a$", "$x^2$", "怒り", "क्रोध", "<a>&</a>"])
def test_names_in_charts_are_text_whatever_the_users_matplotlib_settings(name):
    cloud = Cloud(torch.full((1, 2), 0.5), np.array([0]))
    with matplotlib.rc_context({"text.usetex": True}):
        disk = plots.disk("Disk", cloud, cloud, cloud, [name])
        (chart,) = plots.sensitivity("key", [Point(name, {"UA": 1.0}, "", True, f"trial {name}")])
    assert Parsed(disk.shapes).text.count(name) == 1
    assert Parsed(chart.shapes).text.count(name) == 2 and f"trial {name}" in Parsed(chart.shapes).text


@settings(max_examples=25)
@given(numbers, st.floats(-1e30, 1e30).filter(lambda v: v == 0 or abs(v) > 1e-30))
def test_every_dot_and_tick_lies_in_its_chart(values, first_y):
    points = [Point(x, {"UA": y}, "", True, "dot") for x, y in zip(values, [first_y, *values], strict=False)]
    (chart,) = plots.sensitivity("key", points)
    dots = re.findall(r'</title>.*?(?:<use [^>]*x="|<path d="M )([-\d.]+)(?:" y="| )([-\d.]+)', chart.shapes, re.DOTALL)
    labels = [(found["x"], found["y"]) for name, found in Parsed(chart.shapes).tags if name == "text"]
    assert len(dots) == len(values) and 3 <= len(labels) <= 17
    assert all(0 <= float(x) <= chart.size[0] and 0 <= float(y) <= chart.size[1] for x, y in dots + labels)


def test_only_a_stopped_trial_is_a_ring():
    (chart,) = plots.sensitivity("key", [Point(x, {"UA": 1.0}, "", x == 1, "dot") for x in (1, 2)])
    styles = re.findall(r'</title>.*?style="([^"]*)"', chart.shapes, re.DOTALL)
    assert ["fill: none" in style for style in styles] == [False, True]


def test_latex_commands_in_a_name_are_printed_and_not_run():
    assert latex_text(r"\input{a_b} $5 #1") == r"\textbackslash{}input\{a\_b\} \$5 \#1"


def test_tables_keep_names_as_they_are():
    assert table([["name", "n"], ["007", "1e5"], ["\x1b[2J", 3]]).split("\n") == [
        "name       n",
        "007      1e5",
        r"\x1b[2J    3",
    ]
    assert markdown_table(["a", "b"], [["x|*y*", "1.50"]]).split("\n")[2] == r"| x\|\*y\* | 1.50 |"


@pytest.mark.parametrize("curvature", [0.1, 1.0, 4.0])
def test_prototypes_keep_their_distance_from_the_centre_and_no_clip_moves_outwards(curvature):
    torch.manual_seed(0)
    centres, strays = 0.2 * torch.randn(5, 16).double(), 0.3 * torch.randn(50, 16).double()
    source, target = Cloud(centres.repeat(2, 1), np.tile(np.arange(5), 2)), Cloud(strays, np.zeros(50, int))
    _, flat_target, prototypes = project(ModelOptions(curvature=curvature), source, target)
    ball, root = geoopt.PoincareBall(c=torch.tensor(curvature).double()), curvature**0.5
    torch.testing.assert_close(ball.dist0(prototypes.points / root), ball.dist0(ball.expmap0(centres)))
    assert (ball.dist0(flat_target.points / root) <= ball.dist0(ball.expmap0(strays)) + 1e-6).all()
    angles = torch.atan2(*prototypes.points.T).rad2deg().round() % 360
    assert angles.tolist() == [0, 72, 144, 216, 288]
