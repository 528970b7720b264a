"""No adaptation: the source's labels alone."""

from novadist.adaptation.method import DomainOutput, Method, Terms


class Adaptation(Method):
    uses_target = False

    def forward(self, source: DomainOutput, target: DomainOutput) -> Terms:
        return Terms({}, {})
