//! What the tower layer and the Kubernetes client share: the header, and a second try.

use http::header::AUTHORIZATION;
use http::{HeaderValue, Request};
use zeroize::Zeroizing;

use crate::Token;

/// Sets the header, marked so that neither `Debug` nor HTTP/2 compression keeps it.
pub(crate) fn authorize<B>(request: &mut Request<B>, token: &Token) {
    let text = Zeroizing::new(["Bearer ", token.expose()].concat());
    // A `Token` has no control characters, which are all that a header value forbids.
    if let Ok(mut value) = HeaderValue::from_str(&text) {
        value.set_sensitive(true);
        request.headers_mut().insert(AUTHORIZATION, value);
    }
}

/// The request, and a copy of it if `replay` can copy its body.
pub(crate) fn with_retry_copy<B>(
    request: Request<B>,
    replay: impl Fn(&B) -> Option<B>,
) -> (Request<B>, Option<Request<B>>) {
    let (head, body) = request.into_parts();
    let retry_copy = replay(&body).map(|body| Request::from_parts(head.clone(), body));
    (Request::from_parts(head, body), retry_copy)
}
