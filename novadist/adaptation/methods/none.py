"""No adaptation: the source's labels alone."""

from novadist.adaptation.method import Method, Seen, Terms


class Adaptation(Method):
    uses_target = False

    def forward(self, source: Seen, target: Seen) -> Terms:
        return Terms({}, {})
