//! A definitions file in a request: as the body, or as the field `file` of a form.

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use multer::Multipart;
use wardmq_http_api::read_body;

use crate::failure::{Failure, Result};

const FIELD: &str = "file";

pub(crate) async fn read_file(request: Request) -> Result<String> {
    let content_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = content_type.and_then(|text| multer::parse_boundary(text).ok());
    let mut bytes: Bytes = read_body(request).await?;
    if let Some(boundary) = boundary {
        let found = file_in_form(bytes, boundary).await;
        let found = found.map_err(|error| Failure::invalid(format_args!("the form cannot be read: {error}")))?;
        bytes = found.ok_or_else(|| Failure::invalid(format_args!("the form has no field named {FIELD:?}")))?;
    }
    String::from_utf8(bytes.into()).map_err(|_| Failure::invalid("the definitions are not UTF-8"))
}

async fn file_in_form(form: Bytes, boundary: String) -> multer::Result<Option<Bytes>> {
    let mut fields = Multipart::new(Body::from(form).into_data_stream(), boundary);
    while let Some(field) = fields.next_field().await? {
        if field.name() == Some(FIELD) {
            return field.bytes().await.map(Some);
        }
    }
    Ok(None)
}
