//! The SCRAM exchange (RFC 5802) without channel binding, for both sides.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use super::{Failure, ScramCredential, ScramMechanism, check_authorization_id};

/// A server that has sent its challenge and waits for the proof.
pub struct Challenge {
    mechanism: ScramMechanism,
    user: String,
    credential: Arc<ScramCredential>,
    header: String,
    client_nonce: String,
    nonce: String,
    /// Both first messages, which the proof signs.
    transcript: String,
}

impl Challenge {
    /// Answers the client's first message.
    pub fn new(
        mechanism: ScramMechanism,
        message: &[u8],
        server_nonce: &str,
        credential_of: impl FnOnce(&str) -> Option<Arc<ScramCredential>>,
    ) -> Result<(Self, Vec<u8>), Failure> {
        let message = str::from_utf8(message).map_err(|_| malformed())?;
        let (authorization_id, bare) = super::split_header(message).ok_or_else(malformed)?;
        let mut fields = bare.split(',');
        let user =
            field(&mut fields, "n=").and_then(|name| unescape(name).ok_or_else(malformed))?;
        let client_nonce = field(&mut fields, "r=")?;
        if fields.any(|extension| extension == "tokenauth=true") {
            return Err(Failure::new("Authentication failed: delegation tokens are not supported"));
        }
        check_authorization_id(&authorization_id, &user)?;
        let credential = credential_of(&user).ok_or_else(|| invalid_credentials(mechanism))?;

        let nonce = format!("{client_nonce}{server_nonce}");
        let salt = BASE64.encode(&credential.salt);
        let reply = format!("r={nonce},s={salt},i={}", credential.iterations);
        let challenge = Self {
            mechanism,
            user,
            credential,
            header: message[..message.len() - bare.len()].into(),
            client_nonce: client_nonce.into(),
            nonce,
            transcript: format!("{bare},{reply}"),
        };
        Ok((challenge, reply.into_bytes()))
    }

    /// Checks the client's final message. Returns the user's name and the server's own proof.
    pub fn verify(self, message: &[u8]) -> Result<(String, Vec<u8>), Failure> {
        let message = str::from_utf8(message).map_err(|_| malformed())?;
        let (signed, proof) = message.rsplit_once(",p=").ok_or_else(malformed)?;
        let mut fields = signed.split(',');
        let (binding, nonce) = (decode(field(&mut fields, "c=")?)?, field(&mut fields, "r=")?);
        // librdkafka before 2.6.1 puts its own nonce in front once more. The proof still covers
        // the server's fresh nonce, so that one form cannot be replayed either.
        let fresh =
            nonce == self.nonce || nonce.strip_prefix(&self.client_nonce) == Some(&self.nonce);

        let transcript = format!("{},{signed}", self.transcript);
        let Self { mechanism, credential, .. } = self;
        let signature = mechanism.hmac(&credential.stored_key, transcript.as_bytes());
        let proof = decode(proof)?;
        let stored_key = mechanism.hash(&xor(&proof, &signature));
        let proven = verify_slices_are_equal(&stored_key, &credential.stored_key).is_ok();
        if !(proven && proof.len() == signature.len() && fresh && binding == self.header.as_bytes())
        {
            return Err(invalid_credentials(mechanism));
        }
        Ok((self.user, server_proof(mechanism, &credential, &transcript)))
    }
}

/// A client that has named itself and waits for the challenge.
pub struct Introduction {
    mechanism: ScramMechanism,
    nonce: String,
    bare: String,
}

impl Introduction {
    pub fn new(mechanism: ScramMechanism, user: &str, nonce: String) -> (Self, Vec<u8>) {
        let bare = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        let message = format!("n,,{bare}").into_bytes();
        (Self { mechanism, nonce, bare }, message)
    }

    /// Returns the final message, and the reply by which the server proves that it knows the user.
    pub fn prove(self, password: &str, challenge: &[u8]) -> Result<(Vec<u8>, Vec<u8>), Failure> {
        let Self { mechanism, .. } = self;
        let challenge = str::from_utf8(challenge).map_err(|_| malformed())?;
        let mut fields = challenge.split(',');
        let (nonce, salt) = (field(&mut fields, "r=")?, decode(field(&mut fields, "s=")?)?);
        let iterations = field(&mut fields, "i=")?.parse().map_err(|_| malformed())?;
        if !nonce.starts_with(&self.nonce) || !ScramCredential::ITERATIONS.contains(&iterations) {
            return Err(Failure::new("The server's SCRAM nonce or iteration count is not valid"));
        }
        let salted = mechanism.salt_password(password, &salt, iterations);
        let credential = ScramCredential::new(mechanism, &salted, &salt, iterations);
        let signed = format!("c={},r={nonce}", BASE64.encode("n,,"));
        let transcript = format!("{},{challenge},{signed}", self.bare);
        let signature = mechanism.hmac(&credential.stored_key, transcript.as_bytes());
        let proof = BASE64.encode(xor(&mechanism.client_key(&salted), &signature));
        Ok((
            format!("{signed},p={proof}").into(),
            server_proof(mechanism, &credential, &transcript),
        ))
    }
}

fn server_proof(mechanism: ScramMechanism, credential: &ScramCredential, signed: &str) -> Vec<u8> {
    let signature = mechanism.hmac(&credential.server_key, signed.as_bytes());
    format!("v={}", BASE64.encode(signature)).into_bytes()
}

/// Undoes the escaping of commas and equals signs in a name.
pub(super) fn unescape(name: &str) -> Option<String> {
    let mut parts = name.split('=');
    let mut plain = parts.next()?.to_owned();
    for part in parts {
        match part.split_at_checked(2)? {
            ("2C", rest) => plain.extend([",", rest]),
            ("3D", rest) => plain.extend(["=", rest]),
            _ => return None,
        }
    }
    Some(plain)
}

fn field<'a>(fields: &mut impl Iterator<Item = &'a str>, name: &str) -> Result<&'a str, Failure> {
    let value = fields.next().and_then(|field| field.strip_prefix(name));
    value.filter(|value| !value.is_empty()).ok_or_else(malformed)
}

fn decode(text: &str) -> Result<Vec<u8>, Failure> {
    BASE64.decode(text).map_err(|_| malformed())
}

fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}

fn malformed() -> Failure {
    Failure::new("Authentication failed: malformed SCRAM message")
}

/// The same words for an unknown user and for a wrong password.
fn invalid_credentials(mechanism: ScramMechanism) -> Failure {
    let name = super::Mechanism::Scram(mechanism).name();
    Failure(format!(
        "Authentication failed during authentication due to invalid credentials with SASL \
         mechanism {name}"
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::ScramMechanism::Sha256;
    use super::*;

    fn salted() -> Vec<u8> {
        Sha256.salt_password("secret", b"salt", 4096)
    }

    fn challenge(first: &[u8]) -> Result<(Challenge, Vec<u8>), Failure> {
        let credential = || Arc::new(ScramCredential::new(Sha256, &salted(), b"salt", 4096));
        Challenge::new(Sha256, first, "SERVER", |user| (user == "a,=b").then(credential))
    }

    /// Logs in with the right password and a final message of the caller's choice.
    fn finish_with(signed: &str) -> bool {
        let (server, _) = challenge(b"n,,n=a=2C=3Db,r=CLIENT").unwrap();
        let transcript = format!("{},{signed}", server.transcript);
        let signature = Sha256.hmac(&server.credential.stored_key, transcript.as_bytes());
        let proof = BASE64.encode(xor(&Sha256.client_key(&salted()), &signature));
        server.verify(format!("{signed},p={proof}").as_bytes()).is_ok()
    }

    #[test]
    fn both_sides_prove_the_password() {
        for (password, accepted) in [("secret", true), ("guess", false)] {
            let (client, first) = Introduction::new(Sha256, "a,=b", "CLIENT".into());
            let (server, reply) = challenge(&first).unwrap();
            let (last, expected) = client.prove(password, &reply).unwrap();
            assert_eq!(server.verify(&last).ok(), accepted.then(|| ("a,=b".into(), expected)));
        }
    }

    #[test]
    fn the_final_nonce_must_be_the_servers_or_old_librdkafkas_form_of_it() {
        assert!(finish_with("c=biws,r=CLIENTSERVER"));
        assert!(finish_with("c=biws,r=CLIENTCLIENTSERVER"));
        for nonce in ["CLIENT", "SERVER", "CLIENTOTHER", "xCLIENTSERVER", "CLIENTSERVERx"] {
            assert!(!finish_with(&format!("c=biws,r={nonce}")), "{nonce}");
        }
        assert!(!finish_with("c=eSws,r=CLIENTSERVER"), "the header changed");
    }

    #[test]
    fn refuses_another_identity_channel_binding_and_tokens() {
        assert!(challenge(b"n,a=a=2C=3Db,n=a=2C=3Db,r=x").is_ok());
        assert!(challenge(b"n,a=root,n=a=2C=3Db,r=x").is_err());
        assert!(challenge(b"p=tls-unique,,n=a=2C=3Db,r=x").is_err());
        assert!(challenge(b"n,,n=a=2C=3Db,r=x,tokenauth=true").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn scraps_of_messages_are_refused(message in "(n,,)?([nrcpa]=|,|=2|é|biws|n){0,8}") {
            prop_assert!(challenge(message.as_bytes()).is_err());
            let (server, _) = challenge(b"n,,n=a=2C=3Db,r=x").unwrap();
            prop_assert!(server.verify(message.as_bytes()).is_err());
        }
    }
}
