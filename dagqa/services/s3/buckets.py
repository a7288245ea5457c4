"""The S3 stand-in, and how Airflow's hooks and boto3 are pointed at it."""

import os
import sys
from collections.abc import Callable, MutableMapping
from functools import cache
from typing import Any

from dagqa.facts.runs import Obstacle
from dagqa.services import Fields, ServiceContext
from dagqa.services.buckets import ObjectStore
from dagqa.services.hosting import bypass_proxies, unmet

_KEY = "dagqa-stand-in"
_REGION = "us-east-1"


class S3Buckets(ObjectStore):
    """The S3 stand-in. It gives way to a test's own `mock_aws`."""

    def __init__(self, context: ServiceContext) -> None:
        super().__init__(context, "s3", "s3://")

    def connection(self, conn_id: str, own: Fields) -> Fields | None:
        if _is_mocked():
            return None
        own_s3 = own["extra"].get("service_config", {}).get("s3", {})  # It may name a default bucket.
        extra = {"region_name": _REGION, "service_config": {"s3": own_s3 | {"endpoint_url": self.url}}}
        return {"conn_type": "aws", "login": _KEY, "password": _KEY, "extra": extra}

    def redirect(self, environment: MutableMapping[str, str]) -> None:
        if _is_mocked():
            return
        for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"):
            environment.pop(name, None)
        environment.update(
            AWS_ENDPOINT_URL_S3=self.url,
            AWS_ACCESS_KEY_ID=_KEY,
            AWS_SECRET_ACCESS_KEY=_KEY,
            AWS_DEFAULT_REGION=_REGION,
            AWS_EC2_METADATA_DISABLED="true",
            AWS_CONFIG_FILE=os.devnull,
            AWS_SHARED_CREDENTIALS_FILE=os.devnull,
            **bypass_proxies(),
        )

    def intercept(self, client: str, original: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Only a client of S3 needs moto. One for another server that speaks S3, such as MinIO, comes here too."""
        if client.endswith("create_client") and "s3" in (options.get("service_name"), *arguments[1:2]):
            if unmet(["moto", "flask", "flask-cors"]):
                raise self._context.block("needs the S3 stand-in", "Install it: `pip install 'dagqa[s3]'`.")
            if (url := options.get("endpoint_url")) and not (_is_mocked() or self._context.is_tests_own(url)):
                options["endpoint_url"] = self.url
        result = original(*arguments, **options)
        if client.endswith("__init__") and "AWS_DATA_PATH" not in os.environ:
            arguments[0].register_component("data_loader", _shared_loader())
        return result

    def lacked(self, error: BaseException) -> Obstacle | None:
        response = getattr(error, "response", None) if hasattr(error, "operation_name") else None
        if not isinstance(response, dict) or response.get("Error", {}).get("Code") not in ("NoSuchKey", "404"):
            return None
        return self._not_seeded()


@cache
def _shared_loader() -> Any:
    """Each session would read botocore's descriptions of the services anew, which is most of what a task costs."""
    from botocore.loaders import create_loader

    return create_loader()


def _is_mocked() -> bool:
    """Whether a test's own `mock_aws` answers."""
    return bool(getattr(getattr(sys.modules.get("moto.core.models"), "botocore_stubber", None), "enabled", False))
