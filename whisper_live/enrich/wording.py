"""The words around a number that tell card data from an amount, a year or a flight, in each language that is redacted.

Each field is a regular expression for text in lower case and without accents. White space in it separates
alternatives, and `_` stands for the space or hyphen between two words.
"""

import re
import unicodedata
from functools import cache
from typing import NamedTuple

from whisper_live.recognition.text import caseless


class Wording(NamedTuple):
    card: str
    """A payment card is the topic."""
    card_request: str
    """A card's number, security code or PIN is asked for or announced."""
    expiry: str
    """An expiry date is asked for or announced."""
    ssn_request: str
    months: str
    digits: str
    """The names of the digits that have four letters or more, as plain words. Shorter ones resemble too many others."""
    half_numbers: str
    """These are digits only beside other digits, as in "double five oh"."""
    currency: str
    unit: str
    """The number before such a word is a count or a measure."""
    label: str
    """The number after such a word is a sum of money, or names something that is no card."""
    question: str
    """The answer to such a question is a sum of money, or names something that is no card."""
    filler: str
    """These may stand between a label and its number."""
    before_year: str
    """A year after such a word is an ordinary one, unless an expiry date was asked for."""
    before_past: str
    """A date after such a word lies in the past, and so is no expiry date."""


_CHINESE = Wording(
    card="卡 [银銀][联聯] 尾[号號数數] [码碼]",
    card_request=r"卡片?的?[号號] (安全|[验驗][证證]|校[验驗]|[检檢][查核]|[识識][别別]|密|[认認][证證])[码碼] 背面"
    r" [后後末][三四34][位码碼]",
    expiry="有效[期日年月] 到期 [过過]期 效期 失效",
    ssn_request="社保 社[会會](安全|保障|保[险險]) 身[份分][证證]",
    months="",
    digits="",
    half_numbers="",
    currency="[美欧歐港日]?元 [块塊] 美金 人民[币幣] 英[镑鎊] 蚊 [万萬]",
    unit="[个個天次点點张張岁歲] 分[钟鐘] 小[时時] 秒 位 下 些 [样樣] 直 定 共 起 般",
    label="航班 房[间間] [订訂][单單] 金[额額] [余餘][额額]",
    question="多少[钱錢] 金[额額]是?多少",
    filler="[号號] 是 [为為]",
    before_year="在",
    before_past="[从從]",
)

WORDINGS = {
    "en": Wording(
        card=r"cards? visa master_?card amex american_express discover debit credit maestro code digits? on_the_back"
        r" (ends?|ending|finish\w*|starts?|starting|begins?|beginning)_(in|with)",
        card_request=r"cards?('s)?_(number|details|info\w*|code) (long|credit|debit|visa|master_?card|amex)_number"
        r" numbers?_(on|of|from|off)_\w+(_\w+)?_cards? (c\W{0,2}[vb]\W{0,2}[vcb]|c\W{0,2}s\W{0,2}c|c\W{0,2}v\W{0,2}n"
        r"|c\W{0,2}c\W{0,2}v|c\W{0,2}v(?=\W?2)|cid)(\W?2(?!\W{0,2}\d))?"
        r" (security|verification|validation|secure|secret)_(code|number|digits?|value)s?"
        r" p\W?i\W?n pass_?code (digits?|numbers?|code)_(on|from|at)_the_(back|front|reverse|rear)"
        r" signature_(strip|panel) (3|three|4|four|15|fifteen|16|sixteen)_digits?"
        r" (last|first|next|final)_(4|four|3|three)(?!\W{0,2}\d)(?=_(digits?|numbers?|of|are|is|on)\b|[?,:.])",
        expiry=r"expir\w* exp (valid|good)_(through|thru|until|till?|to|from) (runs?|running)_out (end|valid)_date"
        r" validity month_and_(the_)?year date_on_(the|your|my)_(card|front)",
        ssn_request=r"social_security s\W{0,2}s\W{0,2}n (my|your|his|her)_social(?!_media)",
        months="january february march april june july august september october november december"
        " jan feb apr aug sept? oct nov dec",
        digits="zero three four five seven eight nine",
        half_numbers="oh o double w triple treble quadruple nought naught nil",
        currency="dollars? bucks? cents? pounds? quid pence euros? yen rupees? pesos? francs? usd eur gbp percent"
        " per_cent grand million billion",
        unit=r"((business|working|more)_)?(second|minute|hour|day|week|month|year)s? moment times digits? o'clock"
        r" [ap]\.?m people items? cards miles? kilomet\w+ points tickets? nights? payments transactions? charges",
        label=r"flights?(_[a-z]{2})? room gate seat order invoice ticket extension route page apartment suite zip"
        r" post_?code (zip|postal|area|error)_code amount balance total sum price fee limit bill payment refund deposit"
        r" costs? charged? paid pay owe spent sen[dt] transfer withdr[ae]w born",
        question=r"how_much what('s|_is|_was)_(the|your)_(\w+_)?(amount|balance|total|price)"
        r" (flight|order|room|invoice|ticket)_number (zip|post|postal)_?code",
        filler="number no is was of me you about around only for comes_to",
        before_year="in on a year between and from until by summer winter spring fall autumn",
        before_past=r"since back_in year_was (born|lost|stolen|charged|paid|bought|opened)(_[a-z]+){0,3}_(on|in)",
    ),
    "da": Wording(
        card=r"\w*kort(et)? kode[nr]? cifre (ender|slutter)_pa",
        card_request=r"\w*kort_?num\w+ (sikkerheds|kontrol|pin)_?(kode|cifre|nummer|tal)\w* bagsiden",
        expiry=r"udl[øo]b\w* gyldigt?_til g[æa]lder_til",
        ssn_request=r"cpr\w* personnum\w+",
        months="januar februar marts april maj juni juli august september oktober november december",
        digits="fire seks otte",
        half_numbers="dobbelt",
        currency="kroner? kr øre euro procent millioner",
        unit="sekunder minut(ter)? timer? dage? hverdage uger? maned(er)? ar gange cifre øjeblik",
        label=r"fly v[æa]relse ordre\w* faktura\w* bel[øo]b\w* saldo\w* pris\w* koster betal\w*",
        question="hvor_meget",
        filler="nummer er var pa",
        before_year="i ar",
        before_past="siden",
    ),
    "de": Wording(
        card=r"\w*karten? \w*code ziffern? endziffern? endet_(auf|mit)",
        card_request=r"\w*karten?_?(nummer|daten)n? (sicherheits?|pruf|kontroll|geheim|verifizierungs)_?"
        r"([ck]o\w+|nummer|ziffer|zahl)\w* kartenpruf\w+ ruck_?seite (drei|3|vier|4)_?stellig\w*",
        expiry=r"ablauf\w* gultig\w* verfall\w* lauft(_\w+){0,6}_ab",
        ssn_request=r"\w*versicherungs_?nummer",
        months="januar janner februar marz april mai juni juli august september oktober november dezember",
        digits="null eins zwei drei vier funf sechs sieben acht neun",
        half_numbers="doppel doppelte? zweimal dreimal viermal",
        currency="euros? franken prozent million(en)? pfund",
        unit="sekunden? minuten? stunden? (werk)?tag(e|en)? wochen? monat(e|en)? jahr(e|en)? mal uhr ziffern stellen"
        " personen moment",
        label=r"flug(nummer)? zimmer(nummer)? bestell\w+ rechnung\w* postleitzahl betrag kontostand summe preis"
        r" gebuhr koste[nt] (be)?zahlt? geboren",
        question="wie_?viel welche[nr]_betrag",
        filler="nummer ist war betragt von uber etwa",
        before_year="jahre? am im",
        before_past="seit",
    ),
    "es": Wording(
        card=r"tarjetas? debito credito codigo digitos (termina|acaba)\w*_(en|con)",
        card_request=r"numeros?_de_(\w+_)?tarjeta (codigo|numero|digitos?|clave)_(de_)?(seguridad|verificacion"
        r"|secret[oa]) nip clave reverso dorso parte_(de_atras|trasera|posterior) (3|tres)_digitos",
        expiry=r"caduc\w+ venc(e|en|imiento|era) valid[ao]_hasta validez vigencia",
        ssn_request="segur(o|idad)_social",
        months="enero febrero marzo abril mayo junio julio agosto sep?tiembre octubre noviembre diciembre",
        digits="cero tres cuatro cinco seis siete ocho nueve",
        half_numbers="doble veinti dieci",
        currency="euros? dolar(es)? pesos? centimos? centavos? soles por_ciento millon(es)?",
        unit="segundos? minutos? horas? dias? semanas? mes(es)? anos? veces digitos personas momento",
        label=r"vuelo habitacion pedido factura codigo_postal importe monto cantidad saldo total precio cuesta"
        r" pag(ar|ue|o) cobr\w+ cargo",
        question="cuanto",
        filler="numero es era fue de son",
        before_year="en ano el",
        before_past="desde",
    ),
    "fr": Wording(
        card=r"cartes? chiffres? (termine|finit|finissant|terminant)_par",
        card_request=r"numeros?_de_(\w+_)?carte cr[yi]pto_?gramm?e? codes?_(de_)?(securite|verification|secret"
        r"|confidentiel) au_(dos|verso) (3|trois)_(derniers_)?chiffres",
        expiry=r"valables?_jusqu\w* valides?_jusqu\w* validite echeance",
        ssn_request="securite_sociale secu",
        months="janvier fevrier mars avril mai juin juillet aout septembre octobre novembre decembre",
        digits="zero deux trois quatre cinq sept huit neuf",
        half_numbers="",
        currency="euros? centimes? francs? livres pour_cent millions?",
        unit="secondes? minutes? h heures? jours? semaines? mois ans? fois chiffres personnes instant moment",
        label=r"vol chambre commande facture code_postal montant solde total somme prix frais coute pay\w+",
        question="combien quel_montant",
        filler="numero est etait de",
        before_year="en annee le",
        before_past="depuis",
    ),
    "it": Wording(
        card=r"carta bancomat codice cifre (termina|finisce)_(con|in|per)",
        card_request=r"numero_d\w+_(\w+_)?carta codice_(di_)?(sicurezza|verifica|segreto|controllo) sul_retro"
        r" (3|tre)_cifre",
        expiry=r"scad(e|enza|ra) valida_fino",
        ssn_request="previdenza_sociale codice_fiscale",
        months="gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre dicembre",
        digits="zero quattro cinque sette otto nove",
        half_numbers="doppio triplo",
        currency="euro dollari centesimi per_?cento milion[ei]",
        unit="second[oi] minut[oi] or[ae] giorn[oi] settiman[ae] mes[ei] ann[oi] volte cifre persone momento attimo",
        label=r"volo camera stanza ordine fattura importo saldo totale prezzo costa pag\w+",
        question="quanto",
        filler="numero e era di",
        before_year="nel anno",
        before_past="dal",
    ),
    "ja": Wording(
        card="カード クレジット デビット コード 末尾",
        card_request="カードの?番号 (セキュリティー?|確認|認証)・?(コード|番号) 暗証 裏面 [下上][三四34]桁",
        expiry="有効 期限",
        ssn_request="社会保障 マイナンバー",
        months="",
        digits="",
        half_numbers="",
        currency="円 ドル ユーロ 万",
        unit="[人個回時分秒枚歳桁度] 週間 [かヶ]月 緒",
        label="部屋 注文 金額 残高",
        question="いくら",
        filler="番号 は が",
        before_year="",
        before_past="",
    ),
    "nl": Wording(
        card=r"\w*kaart (bank|pin|betaal)pas creditcard cijfers eindig\w+_op",
        card_request=r"\w*(kaart|card|pas)_?nummer (beveiligings|veiligheids|verificatie|controle|pin)_?code"
        r" achterkant achterzijde",
        expiry=r"verval\w* verloop\w* geldig\w*",
        ssn_request=r"bsn burgerservice\w* sofi_?nummer",
        months="januari februari maart april mei juni juli augustus september oktober november december",
        digits="twee drie vier vijf zeven acht negen",
        half_numbers="dubbel dubbele",
        currency="euro procent miljoen",
        unit="seconden? minu(ut|ten) uur (werk)?dag(en)? we(ek|ken) maand(en)? jaar keer cijfers personen moment",
        label=r"vlucht\w* kamer\w* bestel\w+ factuur\w* bedrag saldo totaal prijs kost betaal[dt]?",
        question="hoeveel",
        filler="nummer is was van",
        before_year="in jaar",
        before_past="sinds",
    ),
    "pt": Wording(
        card=r"cart(ao|oes) (termina|acaba)\w*_(em|com)",
        card_request=r"numero_do_(\w+_)?cartao codigo_(de_)?(seguranca|verificacao) senha no_verso",
        expiry=r"validade vencimento valid[oa]_ate",
        ssn_request="cpf seguranca_social",
        months="janeiro fevereiro marco abril maio junho julho agosto setembro outubro novembro dezembro",
        digits="zero dois tres quatro cinco seis sete oito nove",
        half_numbers="meia duplo",
        currency="euros? rea(l|is) dolar(es)? centavos? centimos? por_cento milh(ao|oes)",
        unit="segundos? minutos? horas? dias? semanas? mes(es)? anos? vezes digitos pessoas momento",
        label=r"voo quarto pedido fatura valor saldo total preco custa pag(ar|uei|ou)",
        question="quanto",
        filler="numero e era foi de",
        before_year="em ano",
        before_past="desde",
    ),
    "yue": _CHINESE,
    "zh": _CHINESE,
}

_LETTER = "[a-zøæß]"
_WORD_EDGE = f"(?:(?<!{_LETTER})|(?!{_LETTER}))"
"""Any place that is not between two Latin letters. Chinese and Japanese words have no space around them."""


def folded(text: str) -> str:
    """The text as the patterns expect it: caseless, and without Latin accents. Each character keeps its position."""
    lowered = caseless(text).replace("\u2019", "'")
    return "".join(unicodedata.normalize("NFD", c)[0] if c < "\u0250" else c for c in lowered)


def alternatives(field: str, language: str | None = None) -> str:
    """A pattern for the whole words of one field, in a language and in English, or else in every language.

    English always counts, because a translation is in English and its terms are used everywhere.
    """
    wordings = (WORDINGS[language], WORDINGS["en"]) if language else WORDINGS.values()
    words = dict.fromkeys(word for wording in wordings for word in getattr(wording, field).split())
    choices = "|".join(words).replace("_", "[ -]")
    # Unbounded, these would take quadratic time on a text that has no spaces.
    choices = choices.replace(r"\w*", f"{_LETTER}{{0,24}}").replace(r"\w+", "[a-z0-9]{1,24}")
    return f"{_WORD_EDGE}(?:{choices}){_WORD_EDGE}"


@cache
def pattern(field: str, language: str | None = None) -> re.Pattern[str]:
    return re.compile(alternatives(field, language))
