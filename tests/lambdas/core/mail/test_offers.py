"""A page that no mail opens offers what a mail would."""

from testing.hunt.fleet import Server
from tests.lambdas.core.mail.stories import K, silent
from tests.lambdas.core.mail.test_links import pages_without_a_mail
from tests.lambdas.core.paging.test_loops import launch, terminate


def test_a_page_links_no_hold_for_an_instance_that_lacks_the_clusters_tag(monkeypatch):
    stage = silent(K)
    stage.fleet.controllers_work = False
    terminate(stage, 57, launch(stage, 46, 3))
    described = Server.as_instance
    monkeypatch.setattr(Server, "as_instance", lambda server: described(server) | {"Tags": []})
    [page] = pages_without_a_mail(stage.at(59))
    assert [link["text"] for link in page["links"]] == ["Pause the backstop until 05:12 UTC"]
