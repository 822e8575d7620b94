package secrets

import (
	"regexp"
	"strconv"
)

var alphabets = map[string]string{
	"a": "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789", "l": "abcdefghijklmnopqrstuvwxyz0123456789", "u": "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789",
	"h": "0123456789abcdef", "d": "0123456789", "b": "abcdefghijklmnopqrstuvwxyz234567",
}

var blank = regexp.MustCompile(`\{[aluhdb]\d+\}`)

// shaped fills each blank, such as {h32}, with that many characters of one of the alphabets.
func shaped(seed uint64, shape string) string {
	return blank.ReplaceAllStringFunc(shape, func(b string) string {
		seed += 1000
		return drawn(alphabets[b[1:2]], seed, must(strconv.Atoi(b[2:len(b)-1])))
	})
}

// tokenShapes has one for each rule of tokens.toml that has no example in its test.
var tokenShapes = map[string]string{
	"crates-io-token":            "cio{a32}",
	"nuget-api-key":              "oy2{l43}",
	"cloudsmith-api-key":         "csa_{h30}{a6}",
	"artifactory-token":          "AKCq{a69}",
	"sonar-token":                "squ_{h40}",
	"dependency-track-api-key":   "odt_{a32}",
	"deno-token":                 "ddp_{a36}",
	"ionic-token":                "ion_{a42}",
	"mergify-application-key":    "mergify_application_key_{a48}",
	"aikido-token":               "AIK_CI_{a40}",
	"stackhawk-api-key":          "hawk.{a20}.{a20}",
	"docker-swarm-token":         "SWMTKN-1-{l50}-{l25}",
	"k3s-token":                  "K10{h64}::server:{h32}",
	"doppler-token":              "dp.st.prd.{a43}",
	"sourcegraph-cody-token":     "slk_{h64}",
	"thunderstore-token":         "tss_{a36}",
	"google-oauth-client-secret": "GOCSPX-{a28}",
	"azure-devops-token":         "{a52}JQQJ99{a18}AZDO{a4}",
	"render-api-key":             "rnd_{a28}",
	"runpod-api-key":             "rpa_{a46}",
	"upcloud-token":              "ucat_{a26}",
	"val-town-token":             "vtwn_{a28}",
	"netlify-token":              "nfp_{a36}",
	"aiven-password":             "AVNS_{a19}",
	"cockroachdb-api-key":        "CCDB1_{a22}_{a40}",
	"datastax-astra-token":       "AstraCS:{a24}:{h64}",
	"elastic-cloud-api-key":      "essu_{a90}",
	"mongodb-atlas-secret":       "mdb_sa_sk_{a40}",
	"dropbox-token":              "sl.{a140}",
	"devin-api-key":              "apk_user_{a130}",
	"minimax-api-key":            "sk-api-{a119}",
	"elevenlabs-api-key":         "sk_{h48}",
	"apify-token":                "apify_api_{a36}",
	"voiceflow-api-key":          "VF.DM.{h24}.{a16}",
	"slack-session-token":        "xoxc-{d12}-{d12}-{d13}-{h64}",
	"discord-webhook":            "discord.com/api/webhooks/{d18}/{a68}",
	"zapier-webhook":             "hooks.zapier.com/hooks/catch/{d8}/{l7}",
	"tines-webhook":              "tines.com/webhook/{h32}/{h32}",
	"mailersend-token":           "mlsn.{h64}",
	"onesignal-api-key":          "os_v2_app_{b103}",
	"asaas-api-key":              "aact_prod_{a80}",
	"mercury-token":              "mercury_production_wma_{a45}_yrucrem",
	"paddle-api-key":             "pdl_live_apikey_{l26}_{a22}_{a3}",
	"pagarme-api-key":            "ak_live_{a30}",
	"polar-token":                "polar_oat_{a43}",
	"ramp-client-secret":         "ramp_sec_{a48}",
	"square-oauth-secret":        "sq0csp-{a43}",
	"stripe-webhook-secret":      "whsec_{a32}",
	"onfido-token":               "api_live.{a11}.{a32}",
	"persona-api-key":            "persona_production_{h8}-{h4}-{h4}-{h4}-{h12}",
	"proof-api-key":              "prf_{a32}",
	"unkey-root-key":             "unkey_{a24}",
	"zuplo-api-key":              "zpka_{h32}_{h8}",
	"adafruit-io-key":            "aio_{a28}",
	"canva-client-secret":        "cnvca{a51}",
	"clickup-token":              "pk_{d8}_{u32}",
	"configcat-sdk-key":          "configcat-sdk-1/{a22}/{a22}",
	"contentful-token":           "CFPAT-{a43}",
	"devcycle-server-key":        "dvc_server_{a32}",
	"figma-token":                "figd_{a40}",
	"fleetbase-api-key":          "flb_live_{a20}",
	"flexport-token":             "shltm_{a40}",
	"hubspot-token":              "pat-na1-{h8}-{h4}-{h4}-{h4}-{h12}",
	"lichess-token":              "lip_{a20}",
	"nightfall-api-key":          "NF-{a32}",
	"pinterest-token":            "pina_{u90}",
	"posthog-personal-key":       "phx_{a43}",
	"rootly-api-key":             "rootly_{h64}",
	"salesforce-access-token":    "00D{a12}!{a96}",
	"samsara-token":              "samsara_api_{a30}",
	"segment-token":              "sgp_{a64}",
	"typeform-token":             "tfp_{a44}_{a12}",
	"ubidots-token":              "BBFF-{a30}",
	"wakatime-api-key":           "waka_{h8}-{h4}-{h4}-{h4}-{h12}",
	"zoho-token":                 "1000.{h32}.{h32}",
}
