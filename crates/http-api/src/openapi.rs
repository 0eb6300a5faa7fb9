//! `/api/ward/openapi.json`, generated from the routes themselves.

use axum::Extension;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{OpenApi, ToSchema, openapi};
use utoipa_axum::routes;

use crate::error::Error;
use crate::extract::{Json, Routes};
use crate::routes::probes;
use crate::routes::{ExtraRoutes, groups};

pub(crate) fn routes() -> Routes {
    Routes::new().routes(routes!(describe_api))
}

#[derive(OpenApi)]
#[openapi(info(title = "WardMQ"), components(schemas(Error)), security(("basic" = []), ("bearer" = [])))]
struct Frame;

/// Describe this API
#[utoipa::path(get, path = "/api/ward/openapi.json", responses((status = OK, body = Object)))]
async fn describe_api(Extension(extra): Extension<ExtraRoutes>) -> Json<openapi::OpenApi> {
    let mut document =
        Frame::openapi().merge_from(groups(extra).fold(probes().merge(routes()), Routes::merge).into_openapi());
    document.merge(crate::console::describe());
    document.info.license = None;
    let components = document.components.get_or_insert_default();
    for (name, scheme) in [("basic", HttpAuthScheme::Basic), ("bearer", HttpAuthScheme::Bearer)] {
        components.add_security_scheme(name, SecurityScheme::Http(Http::new(scheme)));
    }
    let failure = ResponseBuilder::new()
        .description("Refused or failed")
        .content("application/json", Content::new(Some(Ref::from_schema_name(Error::name()))))
        .build();
    for item in document.paths.paths.values_mut() {
        for operation in
            [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".to_owned(), failure.clone().into());
        }
    }
    Json(document)
}
