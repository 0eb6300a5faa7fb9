"""/metrics is in the classic text format, which every scraper reads."""

from harness.web import basic, send


def test_metrics_are_in_the_prometheus_text_format(wardmq):
    page = send("GET", wardmq.http_url + "/metrics", headers=basic("boss", wardmq.add_user("boss", "admins")))
    assert page.headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
    assert b"# TYPE wardmq_logins_total counter\n" in page.content
    assert b"# EOF" not in page.content
