//! `/api/ward/openapi.json`, generated from the routes themselves.

use axum::Extension;
use utoipa::openapi::path::{Operation, Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, RefOr, Required, ResponseBuilder};
use utoipa::{OpenApi, PartialSchema, ToSchema, openapi};
use utoipa_axum::routes;
use wardmq_admin::Error;

use crate::extract::{Json, Routes};
use crate::routes::{ExtraRoutes, groups, probes};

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
    for (path, item) in &mut document.paths.paths {
        for operation in
            [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".to_owned(), failure.clone().into());
            describe_path(path, operation);
        }
    }
    Json(document)
}

/// Adds what the path tells, so that no route has to: whose API it is in, and that its names are text.
fn describe_path(path: &str, operation: &mut Operation) {
    if path.starts_with("/api/") && !path.starts_with("/api/ward/") {
        operation.tags = Some(vec!["rabbitmq".to_owned()]);
    }
    for name in path.rsplit('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}')) {
        let parameters = operation.parameters.get_or_insert_default();
        // A listing has a `name` in its query too.
        let in_path = |known: &Parameter| known.name == name && known.parameter_in == ParameterIn::Path;
        if !parameters.iter().any(|known| matches!(known, RefOr::T(known) if in_path(known))) {
            let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path).required(Required::True);
            parameters.insert(0, parameter.schema(Some(String::schema())).build().into());
        }
    }
}
