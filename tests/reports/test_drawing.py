from html.parser import HTMLParser

import geoopt
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from novadist.model.options import ModelOptions
from novadist.reports.charts import linear_scale, value_scale
from novadist.reports.disk import Cloud, flatten
from novadist.reports.markup import tag
from novadist.reports.table_files import latex_text
from novadist.text import printable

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


@given(st.lists(st.sampled_from([*"<>&\"'/ =\n", "<script>", "</p>", "&amp;", "ü"]), min_size=1).map("".join))
def test_text_stays_text_in_elements_and_attributes(text):
    parsed = Parsed(tag("p", [text], title=text))
    assert (parsed.tags, parsed.text) == ([("p", {"title": printable(text)})], printable(text))


def test_latex_commands_in_a_name_are_printed_and_not_run():
    assert latex_text(r"\input{a_b} $5 #1") == r"\textbackslash{}input\{a\_b\} \$5 \#1"


@pytest.mark.parametrize("make", [linear_scale, value_scale])
@given(numbers)
def test_every_value_and_tick_lies_on_its_axis(make, values):
    scale = make(values)
    assert 1 <= len(scale.ticks) <= 8
    assert all(-1e-6 <= scale(value) <= 1 + 1e-6 for value in [*values, *scale.ticks])


@pytest.mark.parametrize("curvature", [0.1, 1.0, 4.0])
def test_prototypes_keep_their_distance_from_the_centre_and_no_clip_moves_outwards(curvature):
    torch.manual_seed(0)
    centres, strays = 0.2 * torch.randn(5, 16).double(), 0.3 * torch.randn(50, 16).double()
    source, target = Cloud(centres.repeat(2, 1), np.tile(np.arange(5), 2)), Cloud(strays, np.zeros(50, int))
    _, flat_target, prototypes = flatten(ModelOptions(curvature=curvature), source, target)
    ball, root = geoopt.PoincareBall(c=torch.tensor(curvature).double()), curvature**0.5
    torch.testing.assert_close(ball.dist0(prototypes.points / root), ball.dist0(ball.expmap0(centres)))
    assert (ball.dist0(flat_target.points / root) <= ball.dist0(ball.expmap0(strays)) + 1e-6).all()
    angles = torch.atan2(*prototypes.points.T).rad2deg().round() % 360
    assert angles.tolist() == [0, 72, 144, 216, 288]
